//! One server's process.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::time::Duration;
use std::{fmt, future, thread};

use milonga_protocol::wire::Address;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::time::timeout;

use crate::error::Doing;
use crate::patience::retry;
use crate::{Error, Machine, Result};

/// Recovery takes milliseconds, but a machine that runs many clusters at once can be very slow.
const START_PATIENCE: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(10);
/// The lines of its log that are quoted when a server fails.
const LAST_WORDS: usize = 3;

/// What a server is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A sequencer, active or standby, with its controller.
    Sequencer,
    /// A node, in a chain or spare.
    Node,
    /// A gateway for ZooKeeper's clients.
    Zk,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sequencer => "sequencer",
            Self::Node => "node",
            Self::Zk => "zk",
        })
    }
}

/// How a server is started.
pub(super) struct Launch {
    pub(super) machine: Machine,
    pub(super) arguments: Vec<OsString>,
    /// The only CPUs of this machine that it may use.
    pub(super) cpus: Option<Vec<usize>>,
    pub(super) log: PathBuf,
}

/// A server of an [`OwnedCluster`](crate::OwnedCluster), running or not.
pub struct Server {
    /// What it is.
    pub role: Role,
    /// Where it listens.
    pub address: Address,
    /// A node's drives.
    pub drives: Vec<PathBuf>,
    launch: Launch,
    process: Option<Child>,
    /// Its id on another machine, where `process` is its `ssh`.
    remote_pid: Option<u32>,
    /// Kept open, so that the server never writes to a closed pipe.
    output: Option<BufReader<ChildStdout>>,
    /// Where in the log its latest run begins.
    log_start: u64,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.address)
    }
}

impl Server {
    pub(super) fn new(role: Role, address: Address, drives: Vec<PathBuf>, launch: Launch) -> Self {
        Self {
            role,
            address,
            drives,
            launch,
            process: None,
            remote_pid: None,
            output: None,
            log_start: 0,
        }
    }

    /// Where it runs.
    pub fn machine(&self) -> &Machine {
        &self.launch.machine
    }

    /// The memory that it holds, if it runs.
    pub(crate) fn resident_bytes(&self) -> Option<u64> {
        self.machine().resident_bytes(self.pid().map(|here| self.remote_pid.unwrap_or(here))?)
    }

    /// Its process id, or that of its `ssh`, unless it is known to have ended.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// The file that has its standard error, from every run.
    pub fn log_path(&self) -> &Path {
        &self.launch.log
    }

    /// What its latest run has logged.
    pub fn log(&self) -> Result<String> {
        let log = fs::read(self.log_path()).doing_to("read", self.log_path())?;
        Ok(String::from_utf8_lossy(log.get(self.log_start as usize..).unwrap_or(&log)).into())
    }

    /// Starts it, after killing it if it runs, and waits until it serves.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(self.log_path());
        let log = log.doing_to("open", self.log_path())?;
        self.log_start = log.metadata().doing_to("open", self.log_path())?.len();
        let mut child = self.launch.spawn(log).doing(&format!("start {self}"))?;
        let output = child.stdout.take().expect("its output is piped");
        self.process = Some(child);
        let output = ChildStdout::from_std(output).doing("watch a server's output")?;

        let output = self.output.insert(BufReader::new(output));
        match timeout(START_PATIENCE, says_ready(output, &mut self.remote_pid)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.wait().await.map_or_else(|error| error, |end| self.failure(end))),
            Err(_) => {
                self.kill();
                Err(self.failure(format!("not ready after {START_PATIENCE:?}")))
            }
        }
    }

    /// Ends it with SIGKILL, even if it is paused, and waits until it has gone.
    pub fn kill(&mut self) {
        // These fail only if it has already gone.
        let _ = self.signal(Signal::SIGKILL);
        let _ = self.process.take().map(|mut child| child.wait());
    }

    /// Freezes it with SIGSTOP.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::SIGSTOP)
    }

    /// Lets it go on with SIGCONT.
    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::SIGCONT)
    }

    /// Ends it with SIGTERM, if it runs, and fails unless it ends cleanly.
    pub async fn stop(&mut self) -> Result<()> {
        if self.process.is_none() {
            return Ok(());
        }
        self.signal(Signal::SIGTERM)?;
        // Its `ssh` may have ended already.
        let _ = self.resume();
        let end = self.wait().await?;
        if end.success() { Ok(()) } else { Err(self.failure(end)) }
    }

    /// Sends a signal. A child keeps its id until it is reaped, so no other process can get it.
    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        let stopped = || Error::Process { name: self.to_string(), why: "it is not running".into() };
        let child = self.process.as_ref().ok_or_else(stopped)?;
        let sent = match child.stdin.as_ref().filter(|_| !self.machine().is_this_machine()) {
            Some(mut input) => writeln!(input, "{}", signal.as_str().trim_start_matches("SIG")),
            None => kill(Pid::from_raw(child.id() as i32), signal).map_err(Into::into),
        };
        sent.doing(&format!("send {signal} to {self}"))
    }

    /// How it ended, if it has since this was last asked.
    pub(super) fn reap(&mut self) -> Option<ExitStatus> {
        let end = self.process.as_mut()?.try_wait().ok()??;
        self.process = None;
        Some(end)
    }

    async fn wait(&mut self) -> Result<ExitStatus> {
        let end = retry(STOP_PATIENCE, || future::ready(self.reap().ok_or(()))).await;
        self.kill();
        end.map_err(|()| {
            self.failure(format!("killed, since it did not stop in {STOP_PATIENCE:?}"))
        })
    }

    fn failure(&self, end: impl fmt::Display) -> Error {
        let log = self.log().unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let last = &lines[lines.len().saturating_sub(LAST_WORDS)..];
        let quoted: String = last.iter().flat_map(|line| ["\n  ", line]).collect();
        Error::Process { name: self.to_string(), why: format!("{end}{quoted}") }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Launch {
    /// If this process is killed, the server's input ends, which it stops at even if it was paused.
    fn spawn(&self, log: File) -> io::Result<Child> {
        let mut command = self.machine.server(&self.arguments);
        command.stderr(log);
        let Some(cpus) = &self.cpus else { return command.spawn() };
        // A child inherits the CPUs of the thread that starts it.
        let confined = || {
            let mut allowed = CpuSet::new();
            cpus.iter().try_for_each(|&cpu| allowed.set(cpu))?;
            sched_setaffinity(Pid::from_raw(0), &allowed)?;
            command.spawn()
        };
        thread::scope(|scope| scope.spawn(confined).join().expect("spawning does not panic"))
    }
}

async fn says_ready(output: &mut BufReader<ChildStdout>, remote_pid: &mut Option<u32>) -> bool {
    let mut lines = output.lines();
    while let Ok(Some(line)) = lines.next_line().await {
        if let Some(pid) = line.strip_prefix("pid ") {
            *remote_pid = pid.parse().ok();
        } else if line.starts_with("ready") {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use milonga_server::reactor::allowed_cpus;

    use super::*;

    fn shell(script: &str, cpus: Option<Vec<usize>>, directory: &Path) -> Server {
        let arguments = vec!["-c".into(), script.into()];
        let launch = Launch {
            machine: Machine::this("/bin/sh"),
            arguments,
            cpus,
            log: directory.join("log"),
        };
        Server::new(Role::Node, "127.0.0.1:1".parse().unwrap(), Vec::new(), launch)
    }

    #[tokio::test]
    async fn a_pinned_server_gets_its_own_cpus_and_the_caller_keeps_all() {
        let (directory, cpus) = (tempfile::tempdir().unwrap(), allowed_cpus().unwrap());
        let last = *cpus.last().unwrap();
        let script = "grep Cpus_allowed_list /proc/self/status >&2; echo ready; read -r _";
        let mut server = shell(script, Some(vec![last]), directory.path());
        server.restart().await.unwrap();
        assert_eq!(server.log().unwrap(), format!("Cpus_allowed_list:\t{last}\n"));
        assert_eq!(allowed_cpus().unwrap(), cpus);
    }

    #[tokio::test]
    async fn a_failed_start_quotes_that_run_alone() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("log"), "an earlier run\n").unwrap();
        let mut server = shell("echo no drive >&2; exit 3", None, directory.path());
        let error = server.restart().await.unwrap_err().to_string();
        assert_eq!(error, "node 127.0.0.1:1 failed: exit status: 3\n  no drive");
        assert_eq!(server.pid(), None);
    }

    #[tokio::test]
    async fn a_paused_server_does_not_outlive_its_handle() {
        let directory = tempfile::tempdir().unwrap();
        let mut server = shell("echo ready; read -r _", None, directory.path());
        server.restart().await.unwrap();
        server.pause().unwrap();
        let process = PathBuf::from(format!("/proc/{}", server.pid().unwrap()));
        assert!(process.exists());
        drop(server);
        assert!(!process.exists());
    }
}
