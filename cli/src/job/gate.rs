//! Holds a command back until its warden watches it.
//!
//! A job's process group is known only once its process exists, and the holder may be stopped or
//! killed at that very moment. So the process starts as `milonga gate`, and becomes the command
//! only on its holder's word. They talk over a socket, since the standard streams are the command's.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, SocketAddr};
use std::os::unix::process::CommandExt;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};

use super::{CommandLine, this_program};
use crate::error::{Error, Status};

/// The holder's side.
pub(super) struct Gate {
    listener: UnixListener,
    name: OsString,
}

impl Gate {
    pub(super) fn new() -> io::Result<Self> {
        // For an empty path the kernel picks an abstract name, which leaves no file behind.
        let listener = net::UnixListener::bind("")?;
        let address = listener.local_addr()?;
        let name = OsStr::from_bytes(address.as_abstract_name().unwrap_or_default()).into();
        listener.set_nonblocking(true)?;
        Ok(Self { listener: UnixListener::from_std(listener)?, name })
    }

    /// A process that waits at this gate, and then runs `line`.
    pub(super) fn command(&self, line: &CommandLine) -> Command {
        let mut command = this_program("gate");
        command.arg(&self.name).arg("--").args(&line.words);
        command
    }

    /// Lets `child` become its command if it then `may_run`, and else kills it. The error is why
    /// the command cannot be run. A child that has been killed is no error: its status tells.
    pub(super) async fn open(
        self,
        child: &mut Child,
        may_run: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        let pid = child.id().map(u32::cast_signed);
        let mut stream = tokio::select! {
            stream = self.accept(pid) => stream?,
            ended = child.wait() => return ended.map(drop),
        };
        if !may_run() {
            return child.kill().await;
        }
        // The child's end closes with `exec`, or with the child.
        let _ = stream.write_u8(1).await;
        stream.read_i32().await.map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    /// Any process can connect to an abstract name.
    async fn accept(&self, pid: Option<i32>) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred()?.pid() == pid {
                return Ok(stream);
            }
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The abstract name of the holder's socket
    name: OsString,
    #[command(flatten)]
    line: CommandLine,
}

pub(crate) fn run(Args { name, line }: Args) -> Result<(), Error> {
    let pass = || {
        let address = SocketAddr::from_abstract_name(name.as_bytes())?;
        let mut holder = net::UnixStream::connect_addr(&address)?;
        holder.read_exact(&mut [0])?;
        let error = std::process::Command::new(&line.words[0]).args(&line.words[1..]).exec();
        holder.write_all(&error.raw_os_error().unwrap_or_default().to_be_bytes())
    };
    pass().map_err(|why| Error::not_done(format!("the command's holder has gone: {why}")))?;
    Err(Error::quiet(Status::NotDone))
}
