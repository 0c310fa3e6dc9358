//! A user's command, in a process group that outlives neither this process nor its lease.

mod group;
mod link;
pub(crate) mod warden;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use milonga_objects::lease::Lapse;
use nix::sys::signal::Signal;
use tokio::process::{ChildStdin, Command};
use tokio::time::timeout;

use self::group::Group;
use self::link::{Deadline, Link, Listener, Report};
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

/// Dropping it kills the command, and all that it started and left in its group.
pub(crate) struct Job {
    /// The command's, if it is piped.
    pub(crate) input: Option<ChildStdin>,
    group: Group,
    link: Link,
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
        let mut warden =
            prepare(&mut warden::command(&listener.name, line)).spawn().map_err(no_warden)?;
        // Waiting for a child would close this.
        let (input, pid) = (warden.stdin.take(), warden.id());
        let link = tokio::select! {
            link = listener.accept(pid) => link,
            ended = warden.wait() => ended.and_then(|it| Err(io::Error::other(it.to_string()))),
        };
        let mut link = link.map_err(no_warden)?;
        match next_report(&mut link, deadline).await {
            Some(Report::Started { group }) => {
                Ok(Ok(Self { input, group: Group::new(group, Some(warden)), link }))
            }
            Some(Report::CannotRun { errno }) => {
                let why = io::Error::from_raw_os_error(errno);
                let status = if why.kind() == ErrorKind::NotFound { 127 } else { 126 };
                Err(Error::new(Status::Passed(status), format!("cannot run {program}: {why}")))
            }
            Some(Report::RanOut) => Ok(Err(Lapse::Unconfirmed)),
            _ => {
                Err(Error::new(Status::OutcomeUnknown, format!("the warden of {program} has died")))
            }
        }
    }

    /// It also wakes a command that has been stopped, as one is that reads the terminal.
    pub(crate) fn signal(&mut self, signal: Signal) {
        self.group.signal(signal);
        self.group.signal(Signal::SIGCONT);
    }

    /// Waits for the command, which is killed at `deadline` unless that moves on. Its future can be
    /// dropped.
    pub(crate) async fn wait(
        &mut self,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Result<ExitStatus, Lapse>, Error> {
        match next_report(&mut self.link, deadline).await {
            Some(Report::Ended { wait_status }) => Ok(Ok(ExitStatus::from_raw(wait_status))),
            Some(Report::RanOut) => Ok(Err(Lapse::Unconfirmed)),
            _ => Err(Error::new(
                Status::OutcomeUnknown,
                "the command was killed, because its warden died",
            )),
        }
    }
}

/// Keeps the warden told of the deadline until it has something to say, or has died.
async fn next_report(link: &mut Link, deadline: impl Fn() -> Option<Instant>) -> Option<Report> {
    loop {
        let deadline = Deadline::at(deadline());
        link.say(&deadline).await;
        if let Ok(report) = timeout(deadline.left() / REMINDERS, link.hear()).await {
            return report;
        }
    }
}

/// As a shell gives it: 128 more than the number of a signal that ended the command.
pub(crate) fn code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
