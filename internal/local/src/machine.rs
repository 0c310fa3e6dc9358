//! A machine on which programs can be run.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use procfs::FromRead;
use procfs::process::Status;

use crate::error::Doing;
use crate::{Error, Result};

/// Where a machine is, as this process sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    /// The machine, and the network namespace, of this process.
    Here,
    /// Another network namespace. Its processes are children of this one, and see the same files.
    Namespace,
    /// Another machine, which no signal reaches.
    Remote,
}

/// The way to start a program on some machine.
pub trait Launcher: Debug + Send + Sync {
    /// Where that is.
    fn locality(&self) -> Locality;

    /// A command that has the program's input, output and exit status.
    fn command(&self, program: &OsStr, arguments: &[&OsStr]) -> Command;
}

#[derive(Debug)]
struct Direct;

impl Launcher for Direct {
    fn locality(&self) -> Locality {
        Locality::Here
    }

    fn command(&self, program: &OsStr, arguments: &[&OsStr]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments);
        command
    }
}

/// A machine, real or emulated, that has the `milonga` program.
#[derive(Clone, Debug)]
pub struct Machine {
    name: String,
    /// Its path there.
    pub(crate) binary: PathBuf,
    launcher: Arc<dyn Launcher>,
}

impl Machine {
    /// The machine that `launcher` starts programs on, where `milonga` is at `binary`.
    pub fn new(name: String, binary: PathBuf, launcher: impl Launcher + 'static) -> Self {
        Self { name, binary, launcher: Arc::new(launcher) }
    }

    /// The machine, and the network namespace, of this process.
    pub fn this(binary: impl Into<PathBuf>) -> Self {
        Self::new("localhost".into(), binary.into(), Direct)
    }

    /// This machine, for programs other than `milonga`.
    pub(crate) fn localhost() -> Self {
        Self::this(PathBuf::new())
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it is.
    pub fn locality(&self) -> Locality {
        self.launcher.locality()
    }

    /// Whether its processes are children of this one, on the same CPUs.
    pub fn is_this_machine(&self) -> bool {
        self.locality() != Locality::Remote
    }

    /// Runs any program there. Add no argument to the result.
    ///
    /// A process group of its own keeps a terminal's Ctrl-C from it, so that the caller decides how
    /// it ends.
    pub fn program(&self, program: &OsStr, arguments: &[&OsStr]) -> Command {
        let mut command = self.launcher.command(program, arguments);
        command.process_group(0);
        command
    }

    /// Runs a script of `sh` there, whatever the user's own shell is.
    pub fn script(&self, script: &str, arguments: &[&OsStr]) -> Command {
        let start = ["-c", script, "milonga"].map(OsStr::new);
        self.program("/bin/sh".as_ref(), &[&start, arguments].concat())
    }

    /// Runs `milonga` there, with its input and output piped. Add no argument to the result.
    ///
    /// The program must end when its input does, since no signal reaches another machine.
    pub fn command(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> tokio::process::Command {
        let arguments = Vec::from_iter(arguments);
        let command = self.milonga(&Vec::from_iter(arguments.iter().map(AsRef::as_ref)));
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub(crate) fn milonga(&self, arguments: &[&OsStr]) -> Command {
        let mut command = self.program(self.binary.as_ref(), arguments);
        // A cluster that is started here has the credentials that its file names.
        command.env_remove("MILONGA_TLS");
        command
    }

    /// Runs one of its commands to the end. A failure is told as that of `what`.
    pub fn run(
        &self,
        what: &str,
        command: Command,
        input: Stdio,
    ) -> BoxFuture<'static, Result<()>> {
        let (name, program) = (self.qualify(what), PathBuf::from(command.get_program()));
        let mut command = tokio::process::Command::from(command);
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        Box::pin(async move {
            let ended = async { command.spawn()?.wait_with_output().await };
            let output = ended.await.doing_to("run", &program)?;
            let said = String::from_utf8_lossy(&output.stderr);
            let why = format!("{}\n  {}", output.status, said.trim_end());
            if output.status.success() { Ok(()) } else { Err(Error::Process { name, why }) }
        })
    }

    /// Runs a script there whose input is a file of this machine.
    pub async fn send(&self, what: &str, file: &Path, script: &str, paths: &[&Path]) -> Result<()> {
        let input = File::open(file).doing_to("read", file)?;
        let paths = Vec::from_iter(paths.iter().map(|path| path.as_os_str()));
        self.run(what, self.script(script, &paths), input.into()).await
    }

    /// `what`, and where it was done unless that is here.
    pub(crate) fn qualify(&self, what: &str) -> String {
        if self.is_this_machine() { what.into() } else { format!("{what} on {}", self.name) }
    }

    /// The bytes of memory that one of its processes holds.
    pub(crate) fn resident_bytes(&self, pid: u32) -> Option<u64> {
        let path = format!("/proc/{pid}/status");
        let status = match self.is_this_machine() {
            true => std::fs::read(path).ok()?,
            false => self.program("cat".as_ref(), &[path.as_ref()]).output().ok()?.stdout,
        };
        Some(Status::from_read(&*status).ok()?.vmrss? * 1024)
    }
}

/// The bytes of memory that a process of this machine holds.
pub fn resident_bytes(pid: u32) -> Option<u64> {
    Machine::localhost().resident_bytes(pid)
}
