//! A user's command, in a process group that outlives neither this process nor its lease.

pub(crate) mod warden;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use self::warden::Warden;
use crate::error::{Error, Status};

/// The program and its arguments, from after `--`.
#[derive(clap::Args)]
pub(crate) struct CommandLine {
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

impl CommandLine {
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }
}

/// Dropping it kills the command, and all that it started and left in its group.
pub(crate) struct Job {
    pub(crate) child: Child,
    /// The command leads it, and so cannot leave it.
    group: Pid,
    warden: Warden,
}

impl Job {
    pub(crate) async fn start(command: &mut Command) -> Result<Self, Error> {
        let warden = Warden::start();
        let warden =
            warden.map_err(|why| Error::not_done(format!("cannot start a warden: {why}")))?;
        let child = command.process_group(0).spawn().map_err(|error| {
            let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            let program = command.as_std().get_program().display();
            Error::new(Status::Passed(status), format!("cannot run {program}: {error}"))
        })?;
        let group = Pid::from_raw(child.id().expect("it has not been waited for").cast_signed());
        let mut job = Self { child, group, warden };
        job.warden.watch(group).await;
        Ok(job)
    }

    /// It also wakes a command that has been stopped, as one is that reads the terminal.
    pub(crate) fn signal(&self, signal: Signal) {
        // These fail only if nothing is left to signal.
        let _ = (killpg(self.group, signal), killpg(self.group, Signal::SIGCONT));
    }

    /// Waits for the command, which is killed at `deadline` unless that moves on.
    pub(crate) async fn wait(
        &mut self,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<ExitStatus, Error> {
        let left = || deadline().map_or(Duration::ZERO, |end| end.duration_since(Instant::now()));
        loop {
            self.warden.allow(left).await;
            if let Ok(status) = timeout(left() / 2, self.child.wait()).await {
                let lost = |why| Error::new(Status::OutcomeUnknown, format!("cannot wait: {why}"));
                return status.map_err(lost);
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

/// As a shell gives it: 128 more than the number of a signal that ended the command.
pub(crate) fn code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
