//! A network namespace for this process, where it can make links and drop packets and harm nothing.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use milonga_local::{Locality, Machine};
use milonga_protocol::wire::Address;

use super::namespace::{run, tool, unavailable};
use crate::{Error, Result};

/// Set for the run that is inside the namespace.
const INSIDE: &str = "MILONGA_BENCH_IN_NAMESPACE";
const UNSHARE: [&str; 4] = ["--user", "--map-root-user", "--net", "--"];
const LOOPBACK_UP: [&str; 4] = ["link", "set", "lo", "up"];
const TABLE: &str = "inet milonga";

/// Proof that this process has a network namespace to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateNetwork(());

impl PrivateNetwork {
    /// Replaces this process by the same command line in a new namespace, where this call then
    /// returns. So make the first call before anything is started or printed.
    pub fn enter() -> Result<Self> {
        static ENTERED: OnceLock<PrivateNetwork> = OnceLock::new();
        if let Some(entered) = ENTERED.get() {
            return Ok(*entered);
        }
        if env::var_os(INSIDE).is_none() {
            // After the exec, a refusal would be unshare's own message and exit status.
            run(tool("unshare").args(UNSHARE).arg("ip").args(LOOPBACK_UP))?;
            let mut again = tool("unshare");
            again.args(UNSHARE).arg(env::current_exe().map_err(unavailable)?);
            return Err(unavailable(again.args(env::args_os().skip(1)).env(INSIDE, "1").exec()));
        }
        // The variable is no proof. That not even loopback is up, is.
        if !run(tool("ip").args(["-oneline", "link", "show", "up"]))?.is_empty() {
            return Err(Error::Settings(format!(
                "this network namespace is in use, so it is left alone; unset {INSIDE}"
            )));
        }
        run(tool("ip").args(LOOPBACK_UP))?;
        Ok(*ENTERED.get_or_init(|| Self(())))
    }

    /// Drops every packet to or from the port that `server` listens on, on `machine`.
    pub(crate) fn cut_off(self, machine: &Machine, server: &Address) -> Result<FirewallRules> {
        let (_, port) = server.as_str().rsplit_once(':').expect("an address has a port");
        // A sender is told at once of a drop on output. That does not matter for the server's own
        // answers, which is all that passes there unless everyone is on its loopback.
        let answers = if machine.locality() == Locality::Here { "input" } else { "output" };
        run(nft(machine)?.arg(format!(
            "add table {TABLE}; \
             add chain {TABLE} input {{ type filter hook input priority 0; }}; \
             add chain {TABLE} output {{ type filter hook output priority 0; }}; \
             add rule {TABLE} input tcp dport {port} drop; \
             add rule {TABLE} {answers} tcp sport {port} drop"
        )))?;
        Ok(FirewallRules(machine.clone()))
    }
}

fn nft(machine: &Machine) -> Result<Command> {
    match machine.locality() {
        Locality::Here => Ok(tool("nft")),
        Locality::Namespace => Ok(machine.program("nft".as_ref(), &[])),
        Locality::Remote => {
            Err(Error::Settings("a real machine's firewall is never changed".into()))
        }
    }
}

/// A partition, which heals when this is dropped.
pub(crate) struct FirewallRules(Machine);

impl Drop for FirewallRules {
    fn drop(&mut self) {
        // At worst, the rules end with the namespace.
        let _ = nft(&self.0).and_then(|mut nft| run(nft.args(["delete", "table", TABLE])));
    }
}
