//! A command that runs beside a test, and ends with it.

use std::io::Write;
use std::process::{Child, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{ChildStdout, Command};

use super::{bounded, eventually};

/// Dropping it is `kill -9`, and returns once the process has gone.
pub(crate) struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let command = command.as_std_mut().stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {command:?}: {error}; scripts/test installs what the tests need")
        });
        let output = ChildStdout::from_std(child.stdout.take().unwrap()).unwrap();
        Self { child, output: BufReader::new(output).lines() }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Adds to its input.
    pub(crate) fn feed(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    /// The next line of its output, or none at the end.
    pub(crate) async fn line(&mut self) -> Option<String> {
        bounded("a line of output", self.output.next_line()).await.unwrap()
    }

    /// Sends SIGTERM, and waits.
    pub(crate) async fn stop(self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub(crate) async fn wait(mut self) -> ExitStatus {
        eventually(async || self.child.try_wait().unwrap().ok_or("it still runs")).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
