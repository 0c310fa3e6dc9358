//! Dropping packets, in a network namespace where that can harm nothing else.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use milonga_wire::Address;

use crate::{Error, Result};

/// Set for the run that is inside the namespace.
const INSIDE: &str = "MILONGA_BENCH_IN_NAMESPACE";
const UNSHARE: [&str; 4] = ["--user", "--map-root-user", "--net", "--"];
const TABLE: &str = "inet milonga";

/// Proof that this process has a network namespace to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateNetwork(());

impl PrivateNetwork {
    /// Replaces this process by the same command line in a new namespace, where this call then
    /// returns. So make it once, before anything is started or printed.
    pub fn enter() -> Result<Self> {
        if env::var_os(INSIDE).is_none() {
            // After the exec, a refusal would be unshare's own message and exit status.
            run(tool("unshare").args(UNSHARE).args(["nft", "add", "table", TABLE]))?;
            let mut again = tool("unshare");
            again.args(UNSHARE).arg(env::current_exe().map_err(unavailable)?);
            return Err(unavailable(again.args(env::args_os().skip(1)).env(INSIDE, "1").exec()));
        }
        // The variable is no proof. That not even loopback is up, is.
        if !run(tool("ip").args(["-oneline", "link", "show", "up"]))?.is_empty() {
            return Err(Error::Settings(format!(
                "this network namespace is in use, so no packet is dropped in it; unset {INSIDE}"
            )));
        }
        run(tool("ip").args(["link", "set", "lo", "up"]))?;
        Ok(Self(()))
    }

    /// Drops every packet to or from the port that `server` listens on.
    pub(super) fn cut_off(self, server: &Address) -> Result<Cut> {
        let (_, port) = server.as_str().rsplit_once(':').expect("an address has a port");
        // On input, since a drop on output would tell the sender at once.
        run(tool("nft").arg(format!(
            "add table {TABLE}; \
             add chain {TABLE} input {{ type filter hook input priority 0; }}; \
             add rule {TABLE} input tcp dport {port} drop; \
             add rule {TABLE} input tcp sport {port} drop"
        )))?;
        Ok(Cut(()))
    }
}

/// A partition, which heals when this is dropped.
pub(super) struct Cut(());

impl Drop for Cut {
    fn drop(&mut self) {
        // At worst, the rules end with the namespace.
        let _ = run(tool("nft").args(["delete", "table", TABLE]));
    }
}

/// `ip` and `nft` are in sbin, which an ordinary user's PATH leaves out.
fn tool(program: &str) -> Command {
    let mut path = env::var_os("PATH").unwrap_or_else(|| OsString::from("/usr/bin:/bin"));
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new(program);
    command.env("PATH", path);
    command
}

/// Gives the command's output.
fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(unavailable(format_args!(
            "{program} ended with {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        ))),
        Err(cause) => Err(unavailable(format_args!("cannot run {program}: {cause}"))),
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    let why = format!(
        "{cause}; this needs unshare, ip and nft (Debian: util-linux, iproute2, nftables), and a \
         kernel that lets this user make user and network namespaces"
    );
    Error::Process { name: "making a partition".into(), why }
}
