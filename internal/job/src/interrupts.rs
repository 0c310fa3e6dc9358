//! Catching signals, for a process that has something to finish or to pass on.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use nix::sys::signal::Signal;
use procfs::process::Process;
use tokio::signal::unix;

/// The signals that are for the command, and end neither a lock's holder nor a supervisor.
pub const PASSED_ON: [Signal; 6] = {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
};

/// Why signals cannot be caught.
#[derive(Debug, thiserror::Error)]
#[error("cannot catch signals: {0}")]
pub struct CannotCatch(String);

/// Signals that no longer have their usual effect once this is made.
pub struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    /// SIGINT and SIGTERM.
    pub fn catch() -> Result<Self, CannotCatch> {
        Self::of([Signal::SIGINT, Signal::SIGTERM])
    }

    /// One that is ignored, as under `nohup`, stays so, for this process and its children.
    pub fn catch_unless_ignored(signals: &[Signal]) -> Result<Self, CannotCatch> {
        let ignored = Process::myself().and_then(|it| it.status()).map_err(cannot_catch)?.sigign;
        Self::of(signals.iter().copied().filter(|it| ignored & 1 << (*it as u32 - 1) == 0))
    }

    fn of(signals: impl IntoIterator<Item = Signal>) -> Result<Self, CannotCatch> {
        let catch = |it| Ok((it, unix::signal(unix::SignalKind::from_raw(it as i32))?));
        signals.into_iter().map(catch).collect::<io::Result<_>>().map(Self).map_err(cannot_catch)
    }

    /// Waits for one. Its future can be dropped.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut all = self.0.iter_mut();
            let first = all.find_map(|(it, stream)| stream.poll_recv(cx).is_ready().then_some(*it));
            first.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

fn cannot_catch(why: impl std::fmt::Display) -> CannotCatch {
    CannotCatch(why.to_string())
}
