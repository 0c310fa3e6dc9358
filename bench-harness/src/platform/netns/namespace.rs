//! Network namespaces that have no name, and the tools that set them up.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::thread;

use milonga_local::{Doing, Launcher, Locality};
use nix::sched::{CloneFlags, unshare};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::{Error, Result};

/// Only this descriptor and the processes inside hold it. So nothing is mounted or named, and the
/// kernel removes it with its devices however they end.
#[derive(Debug)]
pub(super) struct NetNamespace(File);

impl NetNamespace {
    pub(super) fn new() -> Result<Self> {
        // A thread moves alone, and this one is only here to be moved.
        let make = || -> io::Result<File> {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        };
        let made = thread::scope(|scope| scope.spawn(make).join().expect("it does not panic"));
        made.map(Self).map_err(|cause| unavailable(format_args!("no new namespace: {cause}")))
    }

    /// What other programs can call it.
    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Runs a system tool inside.
    pub(super) fn tool(&self, program: &str) -> Command {
        self.command(program.as_ref(), &[])
    }
}

impl Launcher for NetNamespace {
    fn locality(&self) -> Locality {
        Locality::Namespace
    }

    /// The child process becomes the program.
    fn command(&self, program: &OsStr, arguments: &[&OsStr]) -> Command {
        let mut command = tool("nsenter");
        command.arg(format!("--net={}", self.path())).arg("--").arg(program).args(arguments);
        command
    }
}

/// `ip`, `tc` and `nft` are in sbin, which an ordinary user's PATH leaves out.
pub(super) fn tool(program: &str) -> Command {
    let mut path = env::var_os("PATH").unwrap_or_else(|| OsString::from("/usr/bin:/bin"));
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new(program);
    command.env("PATH", path);
    command
}

/// Gives the command's output.
pub(super) fn run(command: &mut Command) -> Result<Vec<u8>> {
    run_on(command, Stdio::null())
}

/// Has `ip` or `tc` carry out `lines`, in one process.
pub(super) fn run_batch(mut command: Command, lines: &[String]) -> Result<()> {
    let script = || -> io::Result<File> {
        let mut file = File::from(memfd_create("batch", MFdFlags::MFD_CLOEXEC)?);
        writeln!(file, "{}", lines.join("\n"))?;
        file.rewind().map(|()| file)
    };
    run_on(command.args(["-batch", "-"]), script().doing("write a script")?.into()).map(drop)
}

fn run_on(command: &mut Command, input: Stdio) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    match command.stdin(input).output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(unavailable(format_args!(
            "{program} ended with {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
        Err(cause) => Err(unavailable(format_args!("cannot run {program}: {cause}"))),
    }
}

pub(super) fn unavailable(cause: impl Display) -> Error {
    let why = format!(
        "{cause}; this needs unshare, nsenter, ip and tc (Debian: util-linux, iproute2), nft for a \
         partition (nftables), and a kernel with veth, bridge and sch_tbf that lets this user make \
         user and network namespaces"
    );
    milonga_local::Error::Process { name: "making a private network".into(), why }.into()
}
