//! What each kind of server shows at `/metrics` and `/health`.

mod census;
mod clients;
mod cluster;
mod gateway;
mod label;
mod store;

use futures_util::future::BoxFuture;
use milonga_keeper::LatestCensus;
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::Address;
use milonga_server::metrics::{Health, MetricsPage, Subject, describe_requests, examine_server};
use milonga_server::shell::Meters;

/// A server, which its exporter calls as a client would.
pub(crate) struct Watched {
    pub(crate) address: Address,
    pub(crate) dialer: Dialer,
    pub(crate) kind: ServerKind,
}

pub(crate) enum ServerKind {
    Node(Meters),
    /// It also tells of the whole cluster, of its layout store, and of what its keeper counts.
    Sequencer(Meters, LatestCensus),
    Gateway,
}

impl Subject for Watched {
    fn role(&self) -> &'static str {
        match self.kind {
            ServerKind::Node(_) => "node",
            ServerKind::Sequencer(..) => "sequencer",
            ServerKind::Gateway => "zk",
        }
    }

    fn examine<'a>(&'a self, page: &'a mut MetricsPage) -> BoxFuture<'a, Health> {
        let peer = || self.dialer.peer(self.address.clone());
        Box::pin(async move {
            match self.kind {
                ServerKind::Node(_) => examine_server(&peer(), page).await.map(|()| None),
                ServerKind::Sequencer(..) => {
                    examine_server(&peer(), page).await?;
                    store::examine(self, page).await
                }
                ServerKind::Gateway => gateway::examine(self, page).await.map(|()| None),
            }
        })
    }

    fn describe<'a>(&'a self, page: &'a mut MetricsPage) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            if let ServerKind::Node(meters) | ServerKind::Sequencer(meters, _) = &self.kind {
                describe_requests(meters, page);
                clients::describe(self, page).await;
            }
            if let ServerKind::Sequencer(_, census) = &self.kind {
                cluster::describe(self, page).await;
                census.get().inspect(|census| census::describe(census, page));
            }
        })
    }
}
