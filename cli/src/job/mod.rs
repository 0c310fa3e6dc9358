//! A user's command, in a process group that outlives neither this process nor its lease.

pub(crate) mod gate;
pub(crate) mod warden;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use milonga_objects::lease::Lapse;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, ChildStdin, Command};

use self::gate::Gate;
use self::warden::Warden;
use crate::error::{Error, Status};

/// The program and its arguments, from after `--`.
#[derive(clap::Args)]
pub(crate) struct CommandLine {
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

/// Dropping it kills the command, and all that it started and left in its group.
pub(crate) struct Job {
    /// The command's, if it is piped. It is kept apart, since waiting for a child closes it.
    pub(crate) input: Option<ChildStdin>,
    child: Child,
    /// The command leads it, and so cannot leave it.
    group: Pid,
    warden: Warden,
}

impl Job {
    /// Starts `line` as `prepare` sets it up. It is killed at `deadline`, unless that moves on.
    pub(crate) async fn start(
        line: &CommandLine,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Self, Error> {
        let cannot_watch = |why| Error::not_done(format!("cannot start a warden: {why}"));
        let cannot_run = |why: std::io::Error| {
            let status = if why.kind() == ErrorKind::NotFound { 127 } else { 126 };
            let program = line.words[0].display();
            Error::new(Status::Passed(status), format!("cannot run {program}: {why}"))
        };
        let (warden, gate) =
            (Warden::start().map_err(cannot_watch)?, Gate::new().map_err(cannot_watch)?);
        let mut child = prepare(&mut gate.command(line)).spawn().map_err(cannot_run)?;
        let group = Pid::from_raw(child.id().expect("it has not been waited for").cast_signed());
        let mut job = Self { input: child.stdin.take(), child, group, warden };
        job.warden.watch(group).await;
        let opening = gate.open(&mut job.child, || deadline().is_some());
        job.warden.during(&deadline, opening).await.map_err(cannot_run)?;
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
    ) -> Result<Result<ExitStatus, Lapse>, Error> {
        let lost = |why| Error::new(Status::OutcomeUnknown, format!("cannot wait: {why}"));
        let status = self.warden.during(deadline, self.child.wait()).await.map_err(lost)?;
        // The warden may have missed the last renewal, so only it knows why it killed.
        let ran_out =
            status.signal() == Some(Signal::SIGKILL as i32) && self.warden.dismiss().await;
        Ok(if ran_out { Err(Lapse::Unconfirmed) } else { Ok(status) })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

/// A hidden command of this very binary, which leads a process group of its own.
fn this_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(subcommand).process_group(0);
    command
}

/// As a shell gives it: 128 more than the number of a signal that ended the command.
pub(crate) fn code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
