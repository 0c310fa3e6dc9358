//! The ways to ask a server to stop.

use std::io;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};
use tracing::info;

use super::spawn;
use crate::reactor::Stopper;

/// The first signal stops the server cleanly. A second kills it, in case a drive has hung.
pub fn stop_on_signal(stopper: Stopper) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    spawn("signals", move || {
        let mut signals = signals.forever();
        if let Some(signal) = signals.next() {
            stopper.stop();
            info!("stopping on {}", signal_name(signal).unwrap_or("a signal"));
        }
        if let Some(signal) = signals.next() {
            let _ = emulate_default_handler(signal);
        }
    })
}

/// Stops the server when standard input ends, so that a parent which is killed leaves nothing.
pub fn stop_with_stdin(stopper: Stopper) -> io::Result<()> {
    // A paused server reads nothing. The kernel wakes an orphaned group by itself, but not one
    // whose pause had yet to take hold when the parent died.
    set_pdeathsig(Signal::SIGCONT)?;
    spawn("stdin", move || {
        // An error means, as much as the end does, that the parent is out of reach.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stopper.stop();
    })
}
