//! Asks every server about itself, all at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use milonga_protocol::transport::{CallError, Dialer, Failure, Peer, UnitClient};
use milonga_protocol::wire::{
    Address, Epoch, Fullness, Halt, Layout, Offset, Report, SpaceOp, Status, UnitId, Wait,
};
use tokio::time::timeout;

/// How long a server has to answer before it counts as down.
const PATIENCE: Duration = Duration::from_millis(1500);

/// Why there is no status to give.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StatusError {
    /// No server answered, for these reasons.
    #[error("no server answered: {0}")]
    Unreachable(String),
    /// The servers that are running will not talk to this caller, for this reason.
    #[error("the servers refuse this client: {0}")]
    Refused(String),
    /// Those that answered have no layout.
    #[error("no server has a layout yet; run `milonga cluster init` and start a sequencer")]
    NoLayout,
    /// These have layouts of two clusters that were given one name.
    #[error(
        "{0} and {1} serve two clusters of one name; stop the one that has a drive of the \
         earlier cluster, and `milonga format --force` that drive"
    )]
    TwoClusters(Address, Address),
}

/// What one server said.
pub(super) struct ServerAnswer {
    pub(super) status: Status,
    pub(super) layout: Option<Arc<Layout>>,
    /// From a sequencer, the report of its own controller.
    pub(super) report: Option<Report>,
    /// From a sequencer that is granting offsets.
    pub(super) tail: Option<Offset>,
    /// How far each joining unit's copy has come, in percent.
    pub(super) rebuilt: BTreeMap<UnitId, u8>,
    /// From the sequencer of a log that is short of space, if the caller may read: what holds it.
    pub(super) holders: Option<String>,
}

pub(super) struct Survey {
    /// The latest that any server has.
    pub(super) layout: Arc<Layout>,
    /// For each server that was asked, its answer or why there is none.
    pub(super) answers: BTreeMap<Address, Result<ServerAnswer, String>>,
}

impl Survey {
    /// A server is asked as soon as a layout names it, so silent servers all wait together.
    pub(super) async fn take(dialer: &Dialer, seeds: &[Address]) -> Result<Self, StatusError> {
        let mut asked: BTreeSet<_> = seeds.iter().cloned().collect();
        let mut pending: FuturesUnordered<_> =
            asked.iter().map(|seed| probe(dialer.peer(seed.clone()))).collect();
        let (mut latest, mut answers) = (None::<Arc<Layout>>, BTreeMap::new());
        let (mut source, mut refusal) = (None, None);
        while let Some((address, answer)) = pending.next().await {
            if let Err(why @ (Failure::Tls(_) | Failure::Handshake(_) | Failure::Refused(_))) =
                &answer
            {
                refusal.get_or_insert_with(|| format!("{address}: {why}"));
            }
            let mut answer = answer.map_err(|failure| failure.to_string());
            match (answer.as_ref().ok().and_then(|answer| answer.layout.clone()), &latest) {
                (Some(layout), Some(latest)) if layout.cluster != latest.cluster => {
                    answer = Err("it belongs to another cluster".into());
                }
                (Some(layout), Some(latest)) if layout.origin != latest.origin => {
                    return Err(StatusError::TwoClusters(
                        source.unwrap_or(address.clone()),
                        address,
                    ));
                }
                (Some(layout), Some(latest)) if layout.epoch <= latest.epoch => {}
                (Some(layout), _) => {
                    let dialer = Dialer { cluster: Some(layout.cluster), ..dialer.clone() };
                    let new = layout.servers().into_iter().filter(|&at| asked.insert(at.clone()));
                    pending.extend(new.map(|server| probe(dialer.peer(server.clone()))));
                    (latest, source) = (Some(layout), Some(address.clone()));
                }
                (None, _) => {}
            }
            answers.insert(address, answer);
        }
        match latest {
            Some(layout) => Ok(Self { layout, answers }),
            None if answers.values().any(Result::is_ok) => Err(StatusError::NoLayout),
            None => {
                let cause =
                    |(at, answer): (_, Result<_, _>)| Some(format!("{at}: {}", answer.err()?));
                let causes: Vec<_> = answers.into_iter().filter_map(cause).collect();
                Err(refusal.map_or_else(
                    || StatusError::Unreachable(causes.join("; ")),
                    StatusError::Refused,
                ))
            }
        }
    }

    /// The server's answer, if it gave one.
    pub(super) fn answer(&self, server: &Address) -> Option<&ServerAnswer> {
        self.answers.get(server)?.as_ref().ok()
    }
}

async fn probe(peer: Peer) -> (Address, Result<ServerAnswer, Failure>) {
    let answer = match timeout(PATIENCE, ask(&peer)).await {
        Ok(answer) => answer.map_err(|error| error.failure),
        Err(_) => Err(Failure::Silent(PATIENCE)),
    };
    (peer.address().clone(), answer)
}

async fn ask(peer: &Peer) -> Result<ServerAnswer, CallError> {
    let status = peer.status().await?;
    let layout = peer.layout(Epoch(0), Wait::NONE).await?;
    let tail = match layout.as_ref().filter(|_| status.sequencer.is_some_and(|it| it.active)) {
        // It refuses if its epoch has just ended, and is no less alive for that.
        Some(layout) => peer.tail(layout.epoch_id(), None, Offset(0), Wait::NONE).await.ok(),
        None => None,
    };
    let reports = if status.sequencer.is_some() { peer.reports().await? } else { Vec::new() };
    let report = reports.into_iter().find(|report| report.controller == *peer.address());
    let mut rebuilt = BTreeMap::new();
    for (unit, layout) in status.units.iter().zip(layout.iter().cycle()) {
        let unit = UnitClient { peer: peer.clone(), id: unit.id, epoch: layout.epoch };
        rebuilt.extend(progress(&unit, layout).await.map(|percent| (unit.id, percent)));
    }
    let is_halted = layout.as_ref().is_some_and(|layout| layout.halt == Some(Halt::Full));
    let holders = match status.sequencer {
        Some(it) if it.active && (is_halted || it.space.fullness > Fullness::Ample) => {
            peer.space(SpaceOp::Ask).await.ok().map(|(_, holders)| holders)
        }
        _ => None,
    };
    Ok(ServerAnswer { status, layout, report, tail: tail.map(|(tail, _)| tail), rebuilt, holders })
}

/// A copy goes in log order, so a joining unit's first gap is how far it has come.
async fn progress(unit: &UnitClient, layout: &Layout) -> Option<u8> {
    let (mut done, mut all) = (0_u128, 0_u128);
    for share in layout.shares().filter(|share| share.chain.joining.contains(&unit.id)) {
        let Some(range) = share.clip(&(Offset(0)..layout.base)) else { continue };
        let gaps = unit.gaps(range.clone()).await.ok()?;
        let reached = gaps.offsets().next().unwrap_or(gaps.end);
        done += u128::from(reached.clamp(range.start, range.end).0 - range.start.0);
        all += u128::from(range.end.0 - range.start.0);
    }
    (done * 100).checked_div(all).map(|percent| percent as u8)
}
