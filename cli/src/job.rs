//! A user's command, in a process group that does not outlive this process.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::error::{Error, Status};

/// It leads the group, and kills it when its input ends, as that does even after `kill -9` of this
/// process. While it lives, the group's id cannot pass to another.
const WARDEN: &str = "trap '' HUP INT QUIT TERM USR1 USR2 TTIN TTOU; echo; read _; kill -s KILL 0";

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
    group: Pid,
    _warden: Child,
}

impl Job {
    pub(crate) async fn start(command: &mut Command) -> Result<Self, Error> {
        let warden = ward().await;
        let (_warden, group) =
            warden.map_err(|error| Error::not_done(format!("cannot run /bin/sh: {error}")))?;
        let child = command.process_group(group.as_raw()).spawn().map_err(|error| {
            let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            let program = command.as_std().get_program().display();
            Error::new(Status::Passed(status), format!("cannot run {program}: {error}"))
        })?;
        Ok(Self { child, group, _warden })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        // It fails only if nothing is left to signal.
        let _ = killpg(self.group, signal);
    }

    pub(crate) async fn wait(&mut self) -> Result<ExitStatus, Error> {
        let lost = |error| Error::new(Status::OutcomeUnknown, format!("cannot wait: {error}"));
        self.child.wait().await.map_err(lost)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

/// Starts a warden, and waits until signals no longer end it.
async fn ward() -> io::Result<(Child, Pid)> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", WARDEN]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut warden = shell.process_group(0).spawn()?;
    let (id, mut output) = warden.id().zip(warden.stdout.take()).ok_or(ErrorKind::NotFound)?;
    output.read_u8().await?;
    Ok((warden, Pid::from_raw(id.cast_signed())))
}

/// As a shell gives it: 128 more than the number of a signal that ended the command.
pub(crate) fn code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
