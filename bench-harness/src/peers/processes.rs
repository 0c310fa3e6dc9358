//! The programs of one run, which end with it.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fmt};

use milonga_local::{ChildProcess, Doing, PortRange, ScratchDir};
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

/// Where Debian has ZooKeeper. The user's own `CLASSPATH` comes first.
const ZOOKEEPER_JAR: &str = "/usr/share/java/zookeeper.jar";
/// Enough for three servers with three each.
const PORTS: usize = 9;
const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

/// The servers of one run, with their ports and their working directory. Arguments are split at
/// white space, so they name files from that directory.
pub(super) struct RunProcesses {
    // Fields are dropped in this order: the servers end before their ports and files are let go.
    servers: Vec<ChildProcess>,
    ports: PortRange,
    scratch: ScratchDir,
}

impl RunProcesses {
    pub(super) async fn under(parent: &Path) -> Result<Self> {
        let (ports, scratch) = (PortRange::free(PORTS)?, ScratchDir::under(parent).await?);
        Ok(Self { servers: Vec::new(), ports, scratch })
    }

    pub(super) fn directory(&self) -> &Path {
        self.scratch.path()
    }

    pub(super) fn port(&self, nth: u16) -> u16 {
        self.ports.first + nth
    }

    pub(super) fn pids(&self) -> Vec<u32> {
        self.servers.iter().filter_map(ChildProcess::pid).collect()
    }

    /// Starts a server with `variables`, each as `NAME=VALUE`. Of the user's it gets only the search
    /// paths, since others could have it listen, or report, elsewhere.
    pub(super) fn serve(&mut self, variables: &str, program: &str, arguments: &str) -> Result<()> {
        let own = ["PATH", "LD_LIBRARY_PATH"].map(|name| Some((name, env::var_os(name)?)));
        let mut command = Command::new("/usr/bin/env");
        command.arg("-i").args(variables.split_whitespace());
        for (name, value) in own.into_iter().flatten().chain([("CLASSPATH", class_path())]) {
            command.arg([name.into(), value].join("=".as_ref()));
        }
        let server = self.spawn(program, command.arg(locate(program)?), arguments)?;
        self.servers.push(server);
        Ok(())
    }

    /// Runs a program to its end, and gives all that it printed.
    pub(super) async fn run(&self, program: &Path, arguments: &str) -> Result<String> {
        let mut command = Command::new(program);
        command.env("CLASSPATH", class_path());
        let mut process = self.spawn(&program.to_string_lossy(), &mut command, arguments)?;
        loop {
            match process.reap() {
                None => sleep(POLL).await,
                Some(end) if end.success() => return Ok(process.log()?),
                Some(end) => return Err(process.failure(&end).into()),
            }
        }
    }

    /// Repeats `attempt` until the servers are ready for it, unless one of them ends.
    pub(super) async fn until_ready<T, E: fmt::Display, F: Future<Output = Result<T, E>>>(
        &mut self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            let why = match attempt().await {
                Ok(found) => return Ok(found),
                Err(why) => why,
            };
            for server in &mut self.servers {
                server.reap().map_or(Ok(()), |end| Err(server.failure(&end)))?;
            }
            if start.elapsed() > START_TIMEOUT {
                return Err(Error::Spoiled(format!("not ready after {START_TIMEOUT:?}: {why}")));
            }
            sleep(POLL).await;
        }
    }

    fn spawn(&self, name: &str, command: &mut Command, arguments: &str) -> Result<ChildProcess> {
        command.args(arguments.split_whitespace()).current_dir(self.directory());
        let log = self.directory().join(format!("{}.log", self.servers.len()));
        Ok(ChildProcess::spawn(name, command, log)?)
    }
}

/// Where the `PATH` has a program.
pub(super) fn locate(program: &str) -> Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&folders).map(|it| it.join(program)).find(|it| it.is_file());
    let found = found.ok_or_else(|| Error::Settings(format!("{program} is not on the PATH")))?;
    Ok(path::absolute(&found).doing_to("find", &found)?)
}

fn class_path() -> OsString {
    let own = env::var_os("CLASSPATH").unwrap_or_default();
    let own = env::split_paths(&own).filter_map(|jar| path::absolute(jar).ok());
    env::join_paths(own.chain([ZOOKEEPER_JAR.into()])).unwrap_or(ZOOKEEPER_JAR.into())
}
