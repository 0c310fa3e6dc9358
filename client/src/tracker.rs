//! Finds the layout, and keeps it current.
//!
//! Every server is asked to tell of the next epoch, so a client learns of it from whichever are
//! alive, even while all its calls are stuck on one that is not.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use milonga_transport::{Dialer, Failure, Latest, Peer, Peers, View};
use milonga_wire::handshake::HandshakeError;
use milonga_wire::{Address, Epoch, Layout, Refusal};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{Config, Error};

/// How long a server that is starting has to get its layout.
const FIRST_WAIT: Duration = Duration::from_secs(3);
/// How long the other seeds have to contradict a node's layout.
const SECOND_OPINION: Duration = Duration::from_secs(1);
/// How long each request for the next layout waits.
const WATCH: Duration = Duration::from_secs(20);
/// The least time between two such requests to a server that is down.
const RETRY: Duration = Duration::from_millis(100);

/// The latest view, and the task that keeps it so until this is dropped.
pub(crate) struct Tracker {
    pub(crate) view: Arc<Latest<Arc<View>>>,
    pub(crate) dialer: Dialer,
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
pub(crate) async fn track(config: &Config) -> Result<Tracker, Error> {
    let seeds = config.servers.split(',').filter(|seed| !seed.trim().is_empty());
    let seeds: BTreeSet<Address> =
        seeds.map(str::parse).collect::<Result<_, _>>().map_err(Error::InvalidAddress)?;
    let mut dialer = config.dialer()?;
    let layout = discover(config, &dialer, &seeds).await?;

    dialer.cluster = Some(layout.cluster);
    let mut peers = Peers::new(dialer.clone());
    let view = Arc::new(Latest::new(Arc::new(View::new(layout, &mut peers))));
    Ok(Tracker { task: tokio::spawn(follow(view.clone(), peers, seeds)), view, dialer })
}

/// A sequencer's layout comes from the store, and is taken at once. A node's comes from a drive,
/// which may be of an earlier cluster of the same name, so the other seeds are heard first.
async fn discover(
    config: &Config,
    dialer: &Dialer,
    seeds: &BTreeSet<Address>,
) -> Result<Arc<Layout>, Error> {
    if seeds.is_empty() {
        return Err(Error::InvalidAddress("no server was named; write HOST:PORT".into()));
    }
    let ask = |seed: &Address| {
        let peer = dialer.peer(seed.clone());
        async move { (peer.layout(Epoch(0), FIRST_WAIT.min(config.timeout).into()).await, peer) }
    };
    let mut answers: FuturesUnordered<_> = seeds.iter().map(ask).collect();
    let (mut causes, mut kind) = (Vec::new(), Error::Unavailable as fn(String) -> Error);
    let (mut offers, mut deadline) = (Vec::new(), None);
    while let Some((answer, peer)) = match deadline {
        Some(deadline) => timeout_at(deadline, answers.next()).await.unwrap_or(None),
        None => answers.next().await,
    } {
        match answer {
            Ok(Some(layout)) if layout.sequencers.contains(peer.address()) => return Ok(layout),
            Ok(Some(layout)) => {
                deadline.get_or_insert(Instant::now() + SECOND_OPINION.min(config.timeout / 4));
                offers.push((peer.address().clone(), layout));
            }
            Ok(None) => causes.push(format!(
                "{}: it has no layout yet; run `milonga cluster init` and start a sequencer",
                peer.address()
            )),
            Err(error) => {
                kind = match error.failure {
                    Failure::Tls(_) | Failure::Handshake(HandshakeError::Tls) => Error::Tls,
                    Failure::Handshake(_) => Error::Incompatible,
                    Failure::Refused(Refusal::Forbidden) => Error::Denied,
                    _ => kind,
                };
                causes.push(error.to_string());
            }
        }
    }
    if let Some((source, latest)) = offers.iter().max_by_key(|(_, layout)| layout.epoch) {
        return match offers.iter().find(|(_, layout)| layout.origin != latest.origin) {
            None => Ok(latest.clone()),
            Some((other, _)) => Err(Error::Incompatible(format!(
                "{source} and {other} serve two clusters of one name; stop the one that has a \
                 drive of the earlier cluster"
            ))),
        };
    }
    causes.sort();
    Err(kind(causes.join("; ")))
}

async fn follow(view: Arc<Latest<Arc<View>>>, mut peers: Peers, seeds: BTreeSet<Address>) {
    loop {
        let layout = view.get().layout.clone();
        let mut servers = layout.servers();
        servers.extend(&seeds);
        let mut watches: FuturesUnordered<_> =
            servers.into_iter().map(|server| watch_one(peers.get(server), &layout)).collect();
        let Some(next) = watches.next().await else { return sleep(Duration::MAX).await };
        // The view comes first, so that the calls which the fence ends find it.
        let next_view = Arc::new(View::new(next.clone(), &mut peers));
        view.update(|view| *view = next_view);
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
