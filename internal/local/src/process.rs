//! A child process, with its log, that never outlives this one.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, future, iter};

use futures_util::future::BoxFuture;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use tokio::net::TcpStream;

use crate::error::Doing;
use crate::machine::Machine;
use crate::retry::retry;
use crate::{Error, Result};

/// Recovery takes milliseconds, but a machine that runs many clusters at once can be very slow.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The lines of its log that are quoted when a process fails.
const QUOTED_LINES: usize = 3;

/// Becomes a program, beside a loop that sends it each signal that a line of the input names, and
/// kills its process group when the input ends. The loop is in that group, so the id stays taken
/// while it might be used.
pub(crate) const SUPERVISE: &str = r#"exec 3<&0; (while read -r signal; do kill -s "$signal" $$; done; kill -s KILL -- -$$) <&3 >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;

/// A process, running or not. It is killed when this is dropped, and ends if this process does.
pub struct ChildProcess {
    name: String,
    child: Option<Child>,
    /// If so, `child` is only the way to it, and passes on the signals that its input names.
    is_remote: bool,
    log: PathBuf,
    /// Where in the log its latest run begins.
    log_start: u64,
}

impl ChildProcess {
    /// Starts any program on this machine, with the arguments, the added variables and the
    /// directory of `command`. All its output goes to `log`, and its own children end with it.
    pub fn spawn(name: &str, command: &Command, log: PathBuf) -> Result<Self> {
        let words: Vec<&OsStr> =
            iter::once(command.get_program()).chain(command.get_args()).collect();
        let mut supervised = Machine::localhost().script(SUPERVISE, &words);
        supervised.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        if let Some(directory) = command.get_current_dir() {
            supervised.current_dir(directory);
        }
        let mut process = Self::stopped(name.into(), false, log);
        process.start(|log| {
            supervised.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn()
        })?;
        Ok(process)
    }

    pub(crate) fn stopped(name: String, is_remote: bool, log: PathBuf) -> Self {
        Self { name, child: None, is_remote, log, log_start: 0 }
    }

    /// Ends any earlier run, starts one with the open log, and gives its output if that is piped.
    pub(crate) fn start(
        &mut self,
        spawn: impl FnOnce(File) -> io::Result<Child>,
    ) -> Result<Option<ChildStdout>> {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log);
        let log = log.doing_to("open", &self.log)?;
        self.log_start = log.metadata().doing_to("open", &self.log)?.len();
        let child = spawn(log).doing(&format!("start {}", self.name))?;
        Ok(self.child.insert(child).stdout.take())
    }

    /// Waits until a port of loopback takes connections, and fails if the process ends first.
    pub fn until_listening(&mut self, port: u16) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let attempt = || {
                let end = self.reap();
                async move {
                    match end {
                        None => TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map(|_| None),
                        ended => Ok(ended),
                    }
                }
            };
            match retry(START_TIMEOUT, attempt).await {
                Ok(None) => Ok(()),
                Ok(Some(end)) => Err(self.failure(&end)),
                Err(_) => Err(self.not_ready()),
            }
        })
    }

    /// Its process id, or that of its `ssh`, unless it is known to have ended.
    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// The file that has its log, from every run.
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// What its latest run has logged.
    pub fn log(&self) -> Result<String> {
        let log = fs::read(&self.log).doing_to("read", &self.log)?;
        Ok(String::from_utf8_lossy(log.get(self.log_start as usize..).unwrap_or(&log)).into())
    }

    /// Ends it with SIGKILL, even if it is paused, and waits until it has gone.
    pub fn kill(&mut self) {
        // These fail only if it has already gone.
        let _ = self.signal(Signal::SIGKILL);
        let _ = self.child.take().map(|mut child| child.wait());
    }

    /// Freezes it with SIGSTOP. On this machine, all its threads have stopped when this returns.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)?;
        // Its threads run on until one of them has had a core, and has taken the signal.
        let Some(child) = self.child.as_ref().filter(|_| !self.is_remote) else { return Ok(()) };
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        let stopped = waitid(Id::Pid(Pid::from_raw(child.id() as i32)), flags);
        stopped.map(drop).map_err(io::Error::from).doing(&format!("pause {}", self.name))
    }

    /// Lets it go on with SIGCONT.
    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// Ends it with SIGTERM, if it runs, and fails unless it ends cleanly.
    pub fn stop(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            if self.child.is_none() {
                return Ok(());
            }
            self.signal(Signal::SIGTERM)?;
            // Its `ssh` may have ended already.
            let _ = self.resume();
            let end = self.wait().await?;
            if end.success() { Ok(()) } else { Err(self.failure(&end)) }
        })
    }

    /// Sends a signal. A child keeps its id until it is reaped, so no other process can get it.
    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let stopped =
            || Error::Process { name: self.name.clone(), why: "it is not running".into() };
        let child = self.child.as_ref().ok_or_else(stopped)?;
        let sent = match child.stdin.as_ref().filter(|_| self.is_remote) {
            Some(mut input) => writeln!(input, "{}", signal.as_str().trim_start_matches("SIG")),
            None => kill(Pid::from_raw(child.id() as i32), signal).map_err(Into::into),
        };
        sent.doing(&format!("send {signal} to {}", self.name))
    }

    /// How it ended, if it has since this was last asked.
    pub fn reap(&mut self) -> Option<ExitStatus> {
        let end = self.child.as_mut()?.try_wait().ok()??;
        self.child = None;
        Some(end)
    }

    pub(crate) async fn wait(&mut self) -> Result<ExitStatus> {
        let end = retry(STOP_TIMEOUT, || future::ready(self.reap().ok_or(()))).await;
        self.kill();
        end.map_err(|()| {
            self.failure(&format!("killed, since it did not stop in {STOP_TIMEOUT:?}"))
        })
    }

    /// Kills a process that has had its time to start.
    pub(crate) fn not_ready(&mut self) -> Error {
        self.kill();
        self.failure(&format!("not ready after {START_TIMEOUT:?}"))
    }

    /// An error that says how it ended, and quotes the end of its log.
    pub fn failure(&self, end: &dyn fmt::Display) -> Error {
        let log = self.log().unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let last = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
        let quoted: String = last.iter().flat_map(|line| ["\n  ", line]).collect();
        Error::Process { name: self.name.clone(), why: format!("{end}{quoted}") }
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::unix::process::ExitStatusExt;

    use super::*;
    use crate::ports::PortRange;

    fn shell(script: &str, directory: &Path) -> ChildProcess {
        let mut command = Command::new("sh");
        command.args(["-c", script]).env("WORD", "port taken").current_dir(directory);
        ChildProcess::spawn("peer", &command, directory.join("log")).unwrap()
    }

    #[tokio::test]
    async fn a_program_that_ignores_its_input_is_killed_when_that_ends() {
        let directory = tempfile::tempdir().unwrap();
        let mut process = shell("exec sleep 600", directory.path());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        process.until_listening(listener.local_addr().unwrap().port()).await.unwrap();
        drop(process.child.as_mut().unwrap().stdin.take());
        assert_eq!(process.wait().await.unwrap().signal(), Some(Signal::SIGKILL as i32));
    }

    #[tokio::test]
    async fn a_program_that_ends_before_it_listens_is_quoted() {
        let (directory, ports) = (tempfile::tempdir().unwrap(), PortRange::free(1).unwrap());
        let mut process = shell("ls; echo $WORD >&2; exit 3", directory.path());
        let error = process.until_listening(ports.first).await.unwrap_err().to_string();
        assert_eq!(error, "peer failed: exit status: 3\n  log\n  port taken");
    }
}
