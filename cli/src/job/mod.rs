//! A user's command, of which nothing outlives this process or its lease.
//!
//! This process, the holder, starts a [`reaper`], which starts a [`warden`], which starts the
//! command. Either of the two is enough to end all of the command's descendants.

mod deadline;
mod descendants;
mod group;
mod helper;
mod link;
mod reaper;
mod warden;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use milonga_objects::lease::Lapse;
use nix::sys::signal::Signal;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;

use self::deadline::Deadline;
use self::link::{Link, Listener, Order, Report};
use crate::error::{Error, Status};

/// The signals that are for the command, and end neither a lock's holder nor a warden.
pub(crate) const PASSED_ON: [Signal; 6] = {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
};
/// The warden is told the deadline this often in the time that is left, so it soon knows of a renewal.
const REMINDERS: u32 = 16;

/// The program and its arguments, from after `--`.
#[derive(clap::Args)]
pub(crate) struct CommandLine {
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

/// Does a reaper's or a warden's work, if this process was started as one.
pub(crate) fn run_if_called() -> Option<Result<(), Error>> {
    let words = Vec::<OsString>::from_iter(std::env::args_os());
    let (name, arguments) = words.split_first()?;
    match name.to_str()? {
        reaper::NAME => Some(helper::run(reaper::NAME, reaper::run(arguments))),
        warden::NAME => Some(helper::run(warden::NAME, warden::run(arguments))),
        _ => None,
    }
}

/// Dropping it kills the command and all that it started. [`Job::end`] also waits for them.
pub(crate) struct Job {
    /// The command's, if it is piped.
    pub(crate) input: Option<ChildStdin>,
    reaper: Child,
    link: Link,
    /// Whether the warden has said that nothing of the command is left.
    is_over: bool,
}

impl Job {
    /// Starts `line`, with the streams and environment that `prepare` sets, unless `deadline` has
    /// passed. It is killed at `deadline`, unless that moves on.
    pub(crate) async fn start(
        line: &CommandLine,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Result<Self, Lapse>, Error> {
        let program = line.words[0].display();
        let no_warden =
            |why| Error::not_done(format!("cannot start a warden for {program}: {why}"));
        let listener = Listener::bind().map_err(no_warden)?;
        let mut reaper = helper::command(reaper::NAME);
        let mut reaper =
            prepare(reaper.arg(&listener.name).args(&line.words)).spawn().map_err(no_warden)?;
        // Waiting for a child would close this.
        let (input, pid) = (reaper.stdin.take(), reaper.id().expect("it has not been waited for"));
        let link = tokio::select! {
            link = listener.accept(pid.cast_signed()) => link,
            _ = reaper.wait() => Err(io::Error::other("it ended at once")),
        };
        let mut job = Self { input, reaper, link: link.map_err(no_warden)?, is_over: false };
        let outcome = match job.next_report(deadline).await {
            Some(Report::Started) => return Ok(Ok(job)),
            Some(Report::CannotRun { errno }) => {
                let why = io::Error::from_raw_os_error(errno);
                let status = if why.kind() == ErrorKind::NotFound { 127 } else { 126 };
                Err(Error::new(Status::Passed(status), format!("cannot run {program}: {why}")))
            }
            Some(Report::RanOut) => Ok(Err(Lapse::Unconfirmed)),
            _ => {
                Err(Error::new(Status::OutcomeUnknown, format!("the warden of {program} has died")))
            }
        };
        job.end().await;
        outcome
    }

    /// Passes a signal on to the command's process group.
    pub(crate) async fn signal(&mut self, signal: Signal) {
        self.link.say(&Order::Signal(signal as i32)).await;
    }

    /// Waits for the command, which is killed at `deadline` unless that moves on. Its future can be
    /// dropped.
    pub(crate) async fn wait(
        &mut self,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Result<ExitStatus, Lapse>, Error> {
        match self.next_report(deadline).await {
            Some(Report::Ended { wait_status }) => Ok(Ok(ExitStatus::from_raw(wait_status))),
            Some(Report::RanOut) => Ok(Err(Lapse::Unconfirmed)),
            _ => Err(Error::new(
                Status::OutcomeUnknown,
                "the command was killed, because its warden died",
            )),
        }
    }

    /// Kills what is left of the command, and returns once that has gone. Only then may its lease
    /// be given up.
    pub(crate) async fn end(mut self) {
        self.kill();
        // If one of the two has been killed, the other is still at work.
        self.link.close().await;
        let _ = self.reaper.wait().await;
    }

    /// It does not leave that to the warden, which may be stopped.
    fn kill(&self) {
        if let Some(reaper) = self.reaper.id().filter(|_| !self.is_over) {
            descendants::kill(reaper.cast_signed());
        }
    }

    /// Keeps the warden told of the deadline until it has something to say, or has died.
    async fn next_report(&mut self, deadline: impl Fn() -> Option<Instant>) -> Option<Report> {
        loop {
            let deadline = Deadline::of(&deadline);
            self.link.say(&Order::Until(deadline)).await;
            if let Ok(report) = timeout(deadline.left() / REMINDERS, self.link.hear()).await {
                self.is_over = !matches!(report, None | Some(Report::Started));
                return report;
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}

/// As a shell gives it: 128 more than the number of a signal that ended the command.
pub(crate) fn code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
