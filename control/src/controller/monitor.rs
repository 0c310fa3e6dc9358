//! The heartbeats that feed the detector, one task for each server.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use futures_util::future::{join_all, try_join};
use milonga_protocol::transport::{CallError, Dialer, Failure, Peer, Peers};
use milonga_protocol::wire::{Address, Layout, Reply, Request, SequencerStatus, Status, UnitOp};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::ControllerSettings;
use super::detector::Detector;
use super::observations::{HeartbeatRound, Observations};
use super::room::watch_room;
use super::store_check::watch_store;
use crate::LayoutStore;
use crate::survey::{awaits_a_seal, missed_a_seal};

const FIRST_RETRY: Duration = Duration::from_millis(1);

pub(super) struct Monitor {
    observed: Arc<Observations>,
    tasks: JoinSet<()>,
    watched: BTreeMap<Address, AbortHandle>,
}

impl Monitor {
    pub(super) fn new(
        settings: ControllerSettings,
        layout: Arc<Layout>,
        store: Arc<dyn LayoutStore>,
        dialer: Dialer,
    ) -> Self {
        let observed = Arc::new(Observations::new(settings, layout));
        let mut tasks = JoinSet::new();
        tasks.spawn(watch_store(observed.clone(), store));
        tasks.spawn(watch_room(observed.clone(), dialer));
        Self { observed, tasks, watched: BTreeMap::new() }
    }

    /// The detector, as of now.
    pub(super) fn detector(&self) -> MutexGuard<'_, Detector> {
        self.observed.detector()
    }

    /// The latest layout known.
    pub(super) fn layout(&self) -> Arc<Layout> {
        self.observed.layout()
    }

    /// Takes a layout if it is later than the latest known.
    pub(super) fn offer(&self, layout: Arc<Layout>) {
        self.observed.offer(layout);
    }

    /// Sends a round of heartbeats now.
    pub(super) fn hurry(&self) {
        self.observed.hurry();
    }

    /// Waits until a heartbeat has ended.
    pub(super) async fn heard(&mut self) {
        self.reap();
        self.observed.heard.notified().await;
    }

    /// A task's panic is the controller's, which would otherwise go on without its senses.
    fn reap(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                std::panic::resume_unwind(panic);
            }
        }
    }

    /// Watches the servers of a layout, those `listed` in the cluster file and this controller's own
    /// sequencer, and no others.
    pub(super) fn watch(&mut self, layout: &Layout, listed: &[Address], peers: &mut Peers) {
        let mut servers = layout.servers();
        servers.extend(listed);
        servers.insert(&self.observed.settings.address);
        let servers: Vec<_> = servers.into_iter().cloned().collect();
        self.detector().watch(&servers);
        self.watched
            .extract_if(.., |address, _| !servers.contains(address))
            .for_each(|(_, task)| task.abort());
        self.reap();
        for address in servers {
            let peer = peers.get(&address);
            self.watched
                .entry(address)
                .or_insert_with(|| self.tasks.spawn(heartbeats(self.observed.clone(), peer)));
        }
    }
}

async fn heartbeats(observed: Arc<Observations>, peer: Peer) {
    let mut retry = Duration::ZERO;
    loop {
        let HeartbeatRound { number, layout } = observed.round.get();
        let result = match heartbeat(&observed, &peer, &layout).await {
            // Waiting at the server brings news of a later layout, and of the server's death.
            Ok(()) => {
                retry = Duration::ZERO;
                tokio::select! {
                    biased;
                    () = observed.round.wait_for(|round| round.number > number) => Ok(None),
                    result = peer.layout(layout.epoch, observed.settings.heartbeat().into()) => result,
                }
            }
            Err(error) => Err(error),
        };
        match result {
            // A server that has a drive of an earlier cluster answers at once, every time.
            Ok(Some(later)) if later.origin != layout.origin => {
                sleep(observed.settings.heartbeat()).await;
            }
            Ok(later) => later.into_iter().for_each(|later| observed.offer(later)),
            Err(error) => {
                observed.detector().failed(peer.address(), is_refused(&error));
                observed.heard.notify_one();
                if !retry.is_zero() {
                    sleep(retry).await;
                }
                // A dying server takes a moment to close its port, and that moment is the outage.
                let longest =
                    observed.settings.heartbeat() / if is_refused(&error) { 2 } else { 20 };
                retry = (retry * 2).max(FIRST_RETRY).min(longest);
            }
        }
    }
}

async fn heartbeat(
    observed: &Observations,
    peer: &Peer,
    layout: &Arc<Layout>,
) -> Result<(), CallError> {
    let (asked, report) = (Instant::now(), observed.detector().report(layout));
    let (status, reports) = try_join(peer.status(), peer.call(Request::Gossip(report))).await?;
    let Reply::Reports(mut reports) = reports else { return Err(peer.error(Failure::Unexpected)) };
    reports.retain(|(report, _)| report.origin == Some(layout.origin));
    let updates = updates(&observed.settings, peer.address(), &status, layout);
    {
        let mut detector = observed.detector();
        detector.tails.note(layout, peer.address(), &status);
        detector.answered(peer.address(), layout.epoch, asked, status);
        detector.read(asked, reports);
    }
    observed.heard.notify_one();
    if !updates.is_empty() {
        // What fails is sent again with the next heartbeat, which a slow drive must not delay.
        let sent = join_all(updates.into_iter().map(|update| peer.call(update)));
        if timeout(observed.settings.heartbeat(), sent)
            .await
            .is_ok_and(|replies| replies.iter().all(Result::is_ok))
        {
            let status = peer.status().await?;
            observed.detector().answered(peer.address(), layout.epoch, asked, status);
            observed.heard.notify_one();
        }
    }
    Ok(())
}

/// The requests that bring a server up to a layout.
fn updates(
    settings: &ControllerSettings,
    server: &Address,
    status: &Status,
    layout: &Arc<Layout>,
) -> Vec<Request> {
    let behind = status
        .units
        .iter()
        .filter(|unit| unit.epoch < layout.epoch && unit.sealed < layout.epoch && !unit.failed);
    let members = behind.filter(|unit| {
        layout.member(unit.id).is_some_and(|it| {
            it.node == *server
                && !missed_a_seal(layout, it, unit)
                && !awaits_a_seal(layout, it, unit)
        })
    });
    let installs = members.map(|unit| Request::Unit {
        unit: unit.id,
        epoch: layout.epoch,
        op: UnitOp::Install(layout.clone()),
    });
    // A sequencer keeps to the cluster of its first layout, so that is for its own controller to
    // give, unless this very process was chosen. Another may be of an earlier cluster.
    let is_chosen = layout.sequencer.as_ref().is_some_and(|it| it.process == status.process);
    let is_ours = |it: &SequencerStatus| {
        it.origin == Some(layout.origin) || *server == settings.address || is_chosen
    };
    let announce = status.sequencer.filter(|it| it.epoch < layout.epoch && is_ours(it));
    installs.chain(announce.map(|_| Request::Announce(layout.clone()))).collect()
}

fn is_refused(error: &CallError) -> bool {
    matches!(&error.failure, Failure::Connect(cause) if cause.kind() == io::ErrorKind::ConnectionRefused)
}
