//! A server's Prometheus metrics and its health check, over HTTP.
//!
//! This crate is internal. It runs on a thread of its own, and takes no lock that the data path
//! takes: it adds up the counts that each core keeps, and asks for the rest as a client would. So
//! a server whose loops have hung fails its health check.

mod cluster;
mod gateway;
mod http;
mod page;
mod process;
mod server;
mod store;

use std::time::Duration;

use milonga_server::Meters;
use milonga_transport::Dialer;
use milonga_wire::Address;
use tokio::time::timeout;

pub use self::http::export;
use self::page::Page;
pub use self::process::LOG_LINES_DROPPED;

/// How long a server has to answer its own exporter.
const PATIENCE: Duration = Duration::from_secs(2);

/// The server that is watched.
pub struct Subject {
    /// Where it is called.
    pub address: Address,
    /// How it is called.
    pub dialer: Dialer,
    /// What it is.
    pub kind: Kind,
}

/// A kind of server.
pub enum Kind {
    /// A node.
    Node(Meters),
    /// A sequencer, which also tells of the whole cluster, and of its layout store.
    Sequencer(Meters),
    /// A gateway for ZooKeeper's clients.
    Gateway,
}

impl Subject {
    /// Fails with why the server is not fit to serve, or gives any warning. It adds what it learns
    /// to `page`.
    async fn examine(&self, page: &mut Page) -> Result<Option<String>, String> {
        let ask = async {
            match &self.kind {
                Kind::Node(_) => server::examine(self, page).await.map(|()| None),
                Kind::Sequencer(_) => {
                    server::examine(self, page).await?;
                    store::examine(self, page).await
                }
                Kind::Gateway => gateway::examine(self, page).await.map(|()| None),
            }
        };
        timeout(PATIENCE, ask).await.unwrap_or_else(|_| Err(format!("no answer in {PATIENCE:?}")))
    }

    /// Every metric of the server.
    async fn describe(&self, page: &mut Page) {
        let role = match &self.kind {
            Kind::Node(_) => "node",
            Kind::Sequencer(_) => "sequencer",
            Kind::Gateway => "zk",
        };
        let about = [("role", role), ("version", env!("CARGO_PKG_VERSION"))];
        page.gauge("milonga_build_info", "The server's role and release.").labelled(&about, 1);
        let is_healthy = self.examine(page).await.is_ok();
        page.gauge("milonga_healthy", "Whether the server passes its health check.")
            .flag(is_healthy);
        if let Kind::Node(meters) | Kind::Sequencer(meters) = &self.kind {
            server::count(meters, page);
        }
        if let Kind::Sequencer(_) = &self.kind {
            cluster::describe(self, page).await;
        }
    }
}
