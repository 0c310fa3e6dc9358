//! Starting this binary again, as a reaper or a supervisor.

use std::ffi::CString;
use std::io;

use nix::sys::prctl;
use tokio::process::Command;

use crate::interrupts::{Interrupts, PASSED_ON};

/// It has a group of its own, so that no signal for the job or from the terminal reaches it.
pub(crate) fn command(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(name).process_group(0);
    command
}

/// Runs `work` as a subreaper.
pub(crate) fn run(name: &str, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let failed = |why: io::Error| io::Error::other(format!("{name} has failed: {why}"));
    // Else `top` would show it as `exe`.
    let _ = CString::new(name).map(|name| prctl::set_name(&name));
    prctl::set_child_subreaper(true).map_err(|why| failed(why.into()))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(failed)?.block_on(async {
        // A service manager signals every process of a service, and the command may take its time.
        let _caught = Interrupts::catch_unless_ignored(&PASSED_ON).map_err(io::Error::other)?;
        work.await.map_err(failed)
    })
}
