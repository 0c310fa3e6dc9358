//! Keeps the layout current.
//!
//! Every server is asked to tell of the next epoch, so a client learns of it from whichever are
//! alive, even while all its calls are stuck on one that is not.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use milonga_protocol::transport::{Dialer, Latest, Peer, Peers, Routes};
use milonga_protocol::wire::{Address, Layout};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::discover::discover;
use crate::{Config, Error};

/// How long each request for the next layout waits.
const WATCH: Duration = Duration::from_secs(20);
/// The least time between two such requests to a server that is down.
const RETRY: Duration = Duration::from_millis(100);

/// The latest routes, and the task that keeps them so until this is dropped.
pub(crate) struct Tracker {
    pub(crate) routes: Arc<Latest<Arc<Routes>>>,
    pub(crate) dialer: Dialer,
    /// Where the client's tasks run.
    pub(crate) runtime: Handle,
    task: JoinHandle<()>,
}

impl Tracker {
    /// False once the runtime that it was started on has shut down.
    pub(crate) fn is_running(&self) -> bool {
        !self.task.is_finished()
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Connects, and starts to follow the layout.
pub(crate) fn track(config: &Config) -> BoxFuture<'_, Result<Tracker, Error>> {
    async move {
        let seeds = config.servers.split(',').filter(|seed| !seed.trim().is_empty());
        let seeds: BTreeSet<Address> =
            seeds.map(str::parse).collect::<Result<_, _>>().map_err(Error::InvalidAddress)?;
        let mut dialer = config.dialer()?;
        let layout = discover(config, &dialer, &seeds).await?;

        dialer.cluster = Some(layout.cluster);
        let mut peers = Peers::new(dialer.clone());
        let routes = Arc::new(Latest::new(Arc::new(Routes::new(layout, &mut peers))));
        let task = tokio::spawn(follow(routes.clone(), peers, seeds));
        Ok(Tracker { routes, dialer, runtime: Handle::current(), task })
    }
    .boxed()
}

async fn follow(routes: Arc<Latest<Arc<Routes>>>, mut peers: Peers, seeds: BTreeSet<Address>) {
    loop {
        let layout = routes.get().layout.clone();
        let mut servers = layout.servers();
        servers.extend(&seeds);
        let mut watches: FuturesUnordered<_> =
            servers.into_iter().map(|server| watch_one(peers.get(server), &layout)).collect();
        let Some(next) = watches.next().await else { return sleep(Duration::MAX).await };
        // The routes come first, so that the calls which the fence ends find it.
        let next_view = Arc::new(Routes::new(next.clone(), &mut peers));
        routes.update(|routes| *routes = next_view);
        peers.advance(&next);
    }
}

async fn watch_one(peer: Peer, known: &Layout) -> Arc<Layout> {
    loop {
        let again = Instant::now() + RETRY;
        if let Ok(Some(layout)) = peer.layout(known.epoch, WATCH.into()).await
            && layout.origin == known.origin
        {
            return layout;
        }
        sleep_until(again).await;
    }
}
