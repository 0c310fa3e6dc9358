//! One server's process.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::{fmt, io, thread};

use futures_util::future::BoxFuture;
use milonga_protocol::wire::Address;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::time::timeout;

use crate::Result;
use crate::error::Doing;
use crate::machine::Machine;
use crate::process::{ChildProcess, START_TIMEOUT, SUPERVISE};

/// What a server is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerRole {
    /// A sequencer, active or standby, with its controller.
    Sequencer,
    /// A node, in a chain or spare.
    Node,
    /// A gateway for ZooKeeper's clients.
    Zk,
}

impl fmt::Display for ServerRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Sequencer => "sequencer",
            Self::Node => "node",
            Self::Zk => "zk",
        })
    }
}

/// How a server is started.
pub(crate) struct Launch {
    pub(crate) machine: Machine,
    pub(crate) arguments: Vec<OsString>,
    /// The only CPUs of this machine that it may use.
    pub(crate) cpus: Option<Vec<usize>>,
    pub(crate) log: PathBuf,
}

/// A server of a [`LocalCluster`](crate::LocalCluster), running or not.
pub struct ServerProcess {
    /// What it is.
    pub role: ServerRole,
    /// Where it listens.
    pub address: Address,
    /// A node's drives.
    pub drives: Vec<PathBuf>,
    launch: Launch,
    process: ChildProcess,
    /// Its id on another machine, where `process` is its `ssh`.
    remote_pid: Option<u32>,
    /// Kept open, so that the server never writes to a closed pipe.
    output: Option<BufReader<ChildStdout>>,
}

impl fmt::Display for ServerProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.address)
    }
}

impl ServerProcess {
    pub(crate) fn new(
        role: ServerRole,
        address: Address,
        drives: Vec<PathBuf>,
        launch: Launch,
    ) -> Self {
        let is_remote = !launch.machine.is_this_machine();
        let process =
            ChildProcess::stopped(format!("{role} {address}"), is_remote, launch.log.clone());
        Self { role, address, drives, launch, process, remote_pid: None, output: None }
    }

    /// Where it runs.
    pub fn machine(&self) -> &Machine {
        &self.launch.machine
    }

    /// The memory that it holds, if it runs.
    pub fn resident_bytes(&self) -> Option<u64> {
        self.machine().resident_bytes(self.pid().map(|here| self.remote_pid.unwrap_or(here))?)
    }

    /// Starts it, after killing it if it runs, and waits until it serves.
    pub fn restart(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let output = self.process.start(|log| self.launch.spawn(log))?;
            let output = ChildStdout::from_std(output.expect("its output is piped"));
            let output =
                self.output.insert(BufReader::new(output.doing("watch a server's output")?));
            match timeout(START_TIMEOUT, says_ready(output, &mut self.remote_pid)).await {
                Ok(true) => Ok(()),
                Ok(false) => {
                    let end = self.wait().await?;
                    Err(self.failure(&end))
                }
                Err(_) => Err(self.not_ready()),
            }
        })
    }
}

impl Deref for ServerProcess {
    type Target = ChildProcess;

    fn deref(&self) -> &ChildProcess {
        &self.process
    }
}

impl DerefMut for ServerProcess {
    fn deref_mut(&mut self) -> &mut ChildProcess {
        &mut self.process
    }
}

impl Launch {
    /// If this process is killed, the server's input ends, which it stops at even if it was paused.
    fn spawn(&self, log: File) -> io::Result<Child> {
        let Self { machine, arguments, .. } = self;
        let arguments = Vec::from_iter(arguments.iter().map(OsString::as_os_str));
        let mut command = if machine.is_this_machine() {
            machine.milonga(&[&arguments[..], &[OsStr::new("--stop-with-stdin")]].concat())
        } else {
            let words = [&[machine.binary.as_os_str()], &arguments[..]].concat();
            machine.script(&format!(r#"echo "pid $$"; {SUPERVISE}"#), &words)
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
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
    use std::fs;
    use std::path::Path;

    use milonga_server::reactor::allowed_cpus;

    use super::*;

    fn shell(script: &str, cpus: Option<Vec<usize>>, directory: &Path) -> ServerProcess {
        let arguments = vec!["-c".into(), script.into()];
        let launch = Launch {
            machine: Machine::this("/bin/sh"),
            arguments,
            cpus,
            log: directory.join("log"),
        };
        ServerProcess::new(ServerRole::Node, "127.0.0.1:1".parse().unwrap(), Vec::new(), launch)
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
