//! The Java client and kazoo, each in a process that logs in again and again.
//!
//! For each login, it creates a node with an `auth` entry, and says whom that came to mean, and
//! whether it can read [`GUARDED`]. Java's adds what `whoAmI` gives.

use std::path::Path;

use serde_json::Value;
use tokio::process::Command;

use super::super::{QUICK_JVM, Server, zookeeper_classes};
use crate::support::Process;

pub(super) const GUARDED: &str = "/guarded";
/// What either says if it has given up, and had connected only once.
pub(super) const REFUSED: &str = "refused after 1 connection";

fn script(name: &str) -> impl AsRef<std::ffi::OsStr> {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/zookeeper/secured").join(name)
}

async fn ask(client: &mut Process, line: String) -> String {
    client.feed(&(line + "\n"));
    client.line().await.expect("the client runs")
}

pub(super) struct Java(Process);

impl Java {
    pub(super) fn start(flags: &[String]) -> Self {
        let classes = format!("/usr/share/java/slf4j-nop.jar:{}", zookeeper_classes());
        let mut java = Command::new("java");
        java.args(QUICK_JVM).args(flags).args(["-cp", &classes]).arg(script("LogIn.java"));
        Self(Process::spawn(&mut java))
    }

    /// The settings are the client's properties, without `zookeeper.`.
    pub(super) async fn log_in(&mut self, server: &Server, settings: &[String]) -> String {
        ask(&mut self.0, format!("{}\t{}", server.address, settings.join("\t"))).await
    }

    /// Logs in with a section of its JAAS file.
    pub(super) async fn sasl(&mut self, server: &Server, section: &str) -> String {
        self.log_in(server, &[format!("sasl.clientconfig={section}")]).await
    }
}

pub(super) struct Kazoo(Process);

impl Kazoo {
    pub(super) fn command() -> Command {
        // Debian's packages are for this interpreter, whichever comes first on the path.
        let mut python = Command::new("/usr/bin/python3");
        python.arg(script("log_in.py"));
        python
    }

    pub(super) fn start(command: &mut Command) -> Self {
        Self(Process::spawn(command))
    }

    /// The settings are the arguments of `KazooClient`.
    pub(super) async fn log_in(&mut self, server: &Server, mut settings: Value) -> String {
        settings["hosts"] = server.address.as_str().into();
        ask(&mut self.0, settings.to_string()).await
    }
}
