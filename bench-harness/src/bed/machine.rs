//! A place where the `milonga` program can be run.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::Status;

use super::netns::Namespace;
use super::ssh::{Folder, Login};
use crate::Result;
use crate::meter::resident_bytes;

/// A machine, real or emulated, that has the `milonga` program.
#[derive(Clone, Debug)]
pub struct Machine {
    name: String,
    /// Its path there.
    binary: PathBuf,
    pub(super) reach: Reach,
}

#[derive(Clone, Debug)]
pub(super) enum Reach {
    Here,
    Namespace(Arc<Namespace>),
    /// With the folder that holds the program.
    Ssh(Arc<Folder>),
}

impl Machine {
    /// The machine, and the network namespace, of this process.
    pub fn this(binary: impl Into<PathBuf>) -> Self {
        Self { name: "localhost".into(), binary: binary.into(), reach: Reach::Here }
    }

    /// Copies `binary` to a temporary folder of a machine that `ssh DESTINATION` reaches. The
    /// folder goes when the last clone does, or this process.
    pub async fn ssh(destination: &str, binary: &Path) -> Result<Self> {
        let login = Login { destination: destination.into(), config: None };
        Self::install(login, Folder::DEFAULT_PARENT.as_ref(), binary).await
    }

    pub(super) async fn install(login: Login, parent: &Path, binary: &Path) -> Result<Self> {
        let name = login.destination.clone();
        let folder = Folder::make(login, parent).await?;
        Ok(Self { name, binary: folder.install(binary).await?, reach: Reach::Ssh(folder.into()) })
    }

    pub(super) fn emulated(name: String, binary: &Path, namespace: Namespace) -> Self {
        Self { name, binary: binary.into(), reach: Reach::Namespace(namespace.into()) }
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its processes are children of this one, on the same CPUs.
    pub fn is_this_machine(&self) -> bool {
        !matches!(self.reach, Reach::Ssh(_))
    }

    /// Runs `milonga` there, with its input and output piped. Add no argument to the result.
    ///
    /// The program must end when its input does, since no signal reaches another machine.
    pub fn command(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.milonga(arguments));
        command.kill_on_drop(true);
        command
    }

    /// Runs a server, which ends when its input does. On another machine, it also gets each signal
    /// that a line of that input names.
    pub(crate) fn server(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let arguments = arguments.iter().map(AsRef::as_ref);
        match &self.reach {
            Reach::Ssh(folder) => piped(folder.login.supervised(&self.binary, arguments)),
            _ => self.milonga(arguments.chain([OsStr::new("--stop-with-stdin")])),
        }
    }

    /// The bytes of memory that one of its processes holds.
    pub(crate) fn resident_bytes(&self, pid: u32) -> Option<u64> {
        let Reach::Ssh(folder) = &self.reach else { return resident_bytes(pid) };
        let mut cat = folder.login.program("cat".as_ref(), [format!("/proc/{pid}/status")]);
        Some(Status::from_read(&*cat.output().ok()?.stdout).ok()?.vmrss? * 1024)
    }

    fn milonga(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = match &self.reach {
            Reach::Here => Command::new(&self.binary),
            Reach::Namespace(namespace) => namespace.command(&self.binary),
            Reach::Ssh(folder) => return piped(folder.login.program(&self.binary, arguments)),
        };
        // A cluster that is started here has the credentials that its file names.
        command.args(arguments).env_remove("MILONGA_TLS");
        piped(command)
    }
}

/// A process group of its own keeps a terminal's Ctrl-C from the command, so that its owner decides
/// how it ends.
fn piped(mut command: Command) -> Command {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    command
}
