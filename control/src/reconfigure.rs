//! One change of epoch: seal, agree on the next layout, and hand it out.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use milonga_transport::{Peers, View};
use milonga_wire::{Layout, MemberState, Offset, Request, UnitId, UnitOp};
use tokio::time::{Instant, timeout};

use crate::plan::{Facts, Plan, plan, rehearse};
use crate::{ControlError, LayoutStore};

/// What came of a reconfiguration.
pub(crate) struct Outcome {
    /// The next epoch's layout, whoever proposed it.
    pub(crate) layout: Arc<Layout>,
    /// Whether it is the one proposed here.
    pub(crate) is_ours: bool,
    /// When the sequencer had started the epoch, or had been waited for long enough.
    pub(crate) started: Instant,
}

/// Whether the epoch still does all its work, so that a seal has something to lose.
pub(crate) fn is_serving(layout: &Layout, facts: &Facts) -> bool {
    let serves = |unit| facts.units.get(unit).is_some_and(|unit| unit.sealed < layout.epoch);
    facts.sequencer == layout.sequencer
        && layout.shares().all(|share| share.chain.units.iter().all(serves))
}

/// Makes sure that the store can be written, by proposing again the layout that it has. One that
/// is full or read-only still answers, and would leave the cluster sealed.
pub(crate) async fn probe(store: &dyn LayoutStore, stored: &Layout) -> Result<(), ControlError> {
    Ok(store.propose(stored).await.map(drop)?)
}

/// Ends the epoch of `current`. Call it only once the store is known to answer, since nothing is
/// served between the seal and the next layout.
///
/// It can be abandoned at any point: a seal can be repeated, and whoever sees one finishes the
/// job. No unit is evicted for being slow here. The call fails, and is made again with new facts.
pub(crate) async fn reconfigure(
    store: &dyn LayoutStore,
    peers: &mut Peers,
    current: Arc<Layout>,
    facts: &Facts,
    patience: Duration,
) -> Result<Outcome, ControlError> {
    rehearse(&current, facts)?;
    let stays = |id: &UnitId, state| {
        facts.units.contains_key(id)
            && (state == MemberState::Current || facts.reconciled.contains(id))
    };
    let units: Vec<_> =
        current.members.iter().filter(|it| stays(&it.id, it.state)).map(|it| it.id).collect();

    let view = View::new(current.clone(), peers);
    let seals = timeout(patience, try_join_all(units.iter().map(|unit| view.unit(*unit).seal())));
    let tails =
        seals.await.map_err(|_| ControlError::Timeout("a unit is slow to seal".into()))??;
    let Plan { layout: proposal, .. } =
        plan(&current, facts, tails.into_iter().fold(current.base, Offset::max))?;

    let layout = store.propose(&proposal).await.map_err(ControlError::Undecided)?;
    if *layout != proposal {
        return Ok(Outcome { layout, is_ours: false, started: Instant::now() });
    }
    let started = hand_out(&View::new(layout.clone(), peers), &units, patience).await;
    Ok(Outcome { layout, is_ours: true, started })
}

/// Gives a layout to its sequencer and to `units`, and returns when the sequencer had it. A server
/// that misses it gets it with its next heartbeat.
pub(crate) async fn hand_out(view: &View, units: &[UnitId], patience: Duration) -> Instant {
    let announce = async {
        if let Some(sequencer) = &view.sequencer {
            let _ = timeout(patience, sequencer.call(Request::Announce(view.layout.clone()))).await;
        }
        Instant::now()
    };
    let installs =
        units.iter().map(|unit| view.unit(*unit).perform(UnitOp::Install(view.layout.clone())));
    join(announce, timeout(patience, join_all(installs))).await.0
}
