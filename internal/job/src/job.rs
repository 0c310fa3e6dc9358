//! The holder's side of a job.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use nix::sys::signal::Signal;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;

use crate::channel::{ControlSocket, FromSupervisor, Listener, ToSupervisor};
use crate::deadline::Deadline;
use crate::{descendants, reaper, subreaper};

/// The supervisor is told the deadline this often in the time that is left, so it soon knows of a
/// renewal.
const REMINDERS: u32 = 16;

/// Why a job has no outcome.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// The command was not run.
    #[error("cannot start a supervisor for {}: {cause}", program.display())]
    NoSupervisor {
        /// The command's program.
        program: OsString,
        /// What the system said.
        cause: io::Error,
    },
    /// The command was not run.
    #[error("cannot run {}: {cause}", program.display())]
    CannotRun {
        /// The command's program.
        program: OsString,
        /// What the system said.
        cause: io::Error,
    },
    /// The command may have run, in whole or in part.
    #[error("the command was killed, because its supervisor died")]
    SupervisorDied,
}

/// Dropping it kills the command and all that it started. [`Job::end`] also waits for them.
pub struct Job {
    /// The command's standard input, if it is piped.
    pub input: Option<ChildStdin>,
    program: OsString,
    reaper: Child,
    channel: ControlSocket,
    /// Whether the supervisor has said that nothing of the command is left.
    is_over: bool,
}

impl Job {
    /// Starts `program`, with the streams and environment that `prepare` sets, unless `deadline` has
    /// passed. [`Job::wait`] tells how that went.
    pub async fn start(
        program: &OsString,
        arguments: &[OsString],
        prepare: impl FnOnce(&mut Command) -> &mut Command,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Self, JobError> {
        let no_supervisor = |cause| JobError::NoSupervisor { program: program.clone(), cause };
        let listener = Listener::bind().map_err(no_supervisor)?;
        let mut reaper = subreaper::command(reaper::NAME);
        reaper.arg(&listener.name).arg(program).args(arguments);
        let mut reaper = prepare(&mut reaper).spawn().map_err(no_supervisor)?;
        // Waiting for a child would close this.
        let (input, pid) = (reaper.stdin.take(), reaper.id().expect("it has not been waited for"));
        let channel = tokio::select! {
            channel = listener.accept(pid.cast_signed()) => channel,
            _ = reaper.wait() => Err(io::Error::other("it ended at once")),
        };
        let mut channel = channel.map_err(no_supervisor)?;
        channel.send(&ToSupervisor::Until(Deadline::of(deadline))).await;
        Ok(Self { input, program: program.clone(), reaper, channel, is_over: false })
    }

    /// Waits for the command, and gives its status. It gives none if `deadline`, which may move on, came
    /// first: then the command was killed, or never started. Its future can be dropped.
    pub async fn wait(
        &mut self,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Option<ExitStatus>, JobError> {
        let report = loop {
            let deadline = Deadline::of(&deadline);
            self.channel.send(&ToSupervisor::Until(deadline)).await;
            if let Ok(report) = timeout(deadline.left() / REMINDERS, self.channel.receive()).await {
                break report.ok_or(JobError::SupervisorDied)?;
            }
        };
        self.is_over = true;
        match report {
            FromSupervisor::Ended { wait_status } => Ok(Some(ExitStatus::from_raw(wait_status))),
            FromSupervisor::RanOut => Ok(None),
            FromSupervisor::CannotRun { errno } => Err(JobError::CannotRun {
                program: self.program.clone(),
                cause: io::Error::from_raw_os_error(errno),
            }),
        }
    }

    /// Passes a signal on to the command's process group.
    pub async fn signal(&mut self, signal: Signal) {
        self.channel.send(&ToSupervisor::Signal(signal as i32)).await;
    }

    /// Kills what is left of the command, and returns once that has gone. Only then may its lease
    /// be given up.
    pub async fn end(mut self) {
        self.kill();
        // If one of the two has been killed, the other is still at work.
        self.channel.close().await;
        let _ = self.reaper.wait().await;
    }

    /// It does not leave that to the supervisor, which may be stopped.
    fn kill(&self) {
        if let Some(reaper) = self.reaper.id().filter(|_| !self.is_over) {
            descendants::kill(reaper.cast_signed());
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}
