//! How to reach a cluster, and what it says of its epoch.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use milonga_client::{Client, Config};
use milonga_control::{ClusterFile, ClusterStatus};
use milonga_protocol::tls::{Credentials, CredentialsError};
use milonga_protocol::transport::{Dialer, Failure, Peer, Peers, Routes};
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::{Address, ClusterId, Epoch, Layout, Wait};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::Result;
use crate::retry::{retry, wait_for};

const POLL: Duration = Duration::from_millis(2);
const READY_TIMEOUT: Duration = Duration::from_secs(30);

/// The addresses of some of a cluster's servers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// The cluster's name, if it is known.
    pub name: Option<String>,
    /// One that is alive is enough.
    pub servers: Vec<Address>,
    /// What to show them, if they use TLS. A generator reads the same folder on its own machine.
    pub tls: Option<Credentials>,
}

impl TryFrom<&ClusterFile> for Endpoint {
    type Error = CredentialsError;

    fn try_from(file: &ClusterFile) -> Result<Self, CredentialsError> {
        Ok(Self {
            name: Some(file.name.clone()),
            servers: file.servers(),
            tls: file.credentials()?,
        })
    }
}

impl Endpoint {
    /// The settings of a client.
    pub fn config(&self) -> Config {
        let servers: Vec<_> = self.servers.iter().map(Address::as_str).collect();
        let config = Config::new(servers.join(","));
        let config = self.name.as_deref().into_iter().fold(config, Config::cluster_name);
        self.tls.iter().map(Credentials::folder).fold(config, Config::tls)
    }

    /// A client with connections of its own, on the current runtime.
    pub fn client(&self) -> BoxFuture<'_, Result<Client>> {
        Box::pin(async move { Ok(Client::connect_with(self.config()).await?) })
    }

    /// The means to call single servers.
    pub fn dialer(&self) -> Dialer {
        Dialer::new(ConnectionRole::Client, self.name.as_deref().map(ClusterId::named))
            .with_tls(self.tls.clone())
    }

    /// The layout of an epoch that is being served now, or why there is none. Appends succeed in
    /// it unless it has a halt.
    ///
    /// A layout names its sequencer's process, so an epoch from before a restart never counts.
    pub fn serving(&self) -> BoxFuture<'_, Result<Arc<Layout>, String>> {
        Box::pin(async move {
            let dialer = self.dialer();
            // The first good answer decides, so that a paused server holds nothing up.
            let mut answers: FuturesUnordered<_> =
                self.servers.iter().map(|server| served_by(&dialer, server)).collect();
            let mut causes = Vec::new();
            while let Some(answer) = answers.next().await {
                match answer {
                    Ok(layout) => return Ok(layout),
                    Err(cause) => causes.push(cause),
                }
            }
            causes.sort();
            causes.dedup();
            Err(causes.join("; "))
        })
    }

    /// Waits until an append could succeed, in an epoch that a running sequencer started.
    pub fn ready(&self) -> BoxFuture<'_, Result<Arc<Layout>>> {
        Box::pin(async move {
            let attempt = || async {
                let layout = self.serving().await?;
                match layout.halt {
                    None => Ok(layout),
                    Some(halt) => Err(halt.to_string()),
                }
            };
            wait_for("the cluster did not take appends", READY_TIMEOUT, attempt).await
        })
    }

    /// What `milonga status` would say.
    pub fn status(&self) -> BoxFuture<'_, Result<ClusterStatus>> {
        Box::pin(async move { Ok(ClusterStatus::gather(&self.dialer(), &self.servers).await?) })
    }

    /// Waits until the status is healthy and writable.
    pub fn healthy(&self) -> BoxFuture<'_, Result<ClusterStatus>> {
        Box::pin(async move {
            let attempt = || async {
                match self.status().await {
                    Ok(status) if status.healthy => Ok(status),
                    Ok(status) => Err(status.warnings.join("; ")),
                    Err(error) => Err(error.to_string()),
                }
            };
            wait_for("the cluster did not become healthy", READY_TIMEOUT, attempt).await
        })
    }

    /// Waits, for as long as it takes, until an epoch is being served.
    pub fn until_serving(&self) -> BoxFuture<'_, Arc<Layout>> {
        Box::pin(async move {
            loop {
                if let Ok(layout) = retry(Duration::from_secs(10), || self.serving()).await {
                    return layout;
                }
            }
        })
    }

    /// The first layout after `epoch` that any server has, whenever that comes.
    pub fn layout_after(&self, epoch: Epoch) -> BoxFuture<'_, Arc<Layout>> {
        Box::pin(async move {
            let dialer = self.dialer();
            let watch = async |peer: Peer| loop {
                match peer.layout(epoch, Duration::from_secs(1).into()).await {
                    Ok(Some(layout)) => return layout,
                    Ok(None) => sleep(POLL).await,
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            };
            let mut watches: FuturesUnordered<_> =
                self.servers.iter().map(|server| watch(dialer.peer(server.clone()))).collect();
            match watches.next().await {
                Some(layout) => layout,
                None => std::future::pending().await,
            }
        })
    }
}

/// The layout that `server` has, if its sequencer and its open chains all serve it.
async fn served_by(dialer: &Dialer, server: &Address) -> Result<Arc<Layout>, String> {
    let mut peers = Peers::new(dialer.clone());
    let layout = peers.get(server).layout(Epoch(0), Wait::NONE).await;
    let layout = layout.map_err(|error| error.to_string())?.ok_or("no epoch has started")?;
    let routes = Routes::new(layout.clone(), &mut peers);
    let confirm = async {
        let Some(sequencer) = &routes.sequencer else { return Ok(false) };
        let serves =
            sequencer.status().await?.sequencer.ok_or(sequencer.error(Failure::Unexpected))?;
        try_join_all(routes.open_chains().iter().map(|chain| chain.confirm())).await?;
        Ok::<_, milonga_protocol::transport::CallError>(
            serves.active && serves.epoch == layout.epoch,
        )
    };
    match confirm.await {
        Ok(true) => Ok(layout),
        Ok(false) => Err(format!("no sequencer serves epoch {}", layout.epoch)),
        Err(error) => Err(error.to_string()),
    }
}
