//! One change of epoch: seal, agree on the next layout, and hand it out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use milonga_protocol::transport::{Peers, Routes};
use milonga_protocol::wire::{Doubt, Layout, MemberState, Offset, Request, UnitId, UnitOp};
use tokio::time::{Instant, timeout};

use crate::plan::{Facts, Plan, RangeCopy, plan, rehearse};
use crate::{ControlError, LayoutStore};

/// What came of a reconfiguration.
pub(crate) struct Reconfigured {
    /// The next epoch's layout, whoever proposed it.
    pub(crate) layout: Arc<Layout>,
    /// Whether it is the one proposed here.
    pub(crate) is_ours: bool,
    /// When the sequencer had started the epoch, or had been waited for long enough.
    pub(crate) started: Instant,
}

/// Whether the epoch still does all its work, so that a seal has something to lose.
pub(crate) fn is_serving(layout: &Layout, facts: &Facts) -> bool {
    let serves = |unit| {
        let unit = facts.units.get(unit);
        unit.is_some_and(|unit| unit.sealed < layout.epoch && unit.doubt != Doubt::Everywhere)
    };
    facts.sequencer == layout.sequencer
        && layout.shares().all(|share| share.chain.units.iter().all(serves))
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
) -> Result<Reconfigured, ControlError> {
    rehearse(&current, facts)?;
    let stays = |id: &UnitId, state| {
        facts.units.contains_key(id)
            && (state == MemberState::Current || facts.reconciled.contains(id))
    };
    let units: Vec<_> =
        current.members.iter().filter(|it| stays(&it.id, it.state)).map(|it| it.id).collect();

    let routes = Routes::new(current.clone(), peers);
    let seals = timeout(patience, try_join_all(units.iter().map(|unit| routes.unit(*unit).seal())));
    let tails =
        seals.await.map_err(|_| ControlError::Timeout("a unit is slow to seal".into()))??;
    let Plan { layout: proposal, .. } =
        plan(&current, facts, tails.iter().copied().fold(current.base, Offset::max))?;
    assert_follows(&current, &proposal, facts, &units.iter().copied().zip(tails).collect());

    let layout = store.propose(&proposal).await.map_err(ControlError::Undecided)?;
    if *layout != proposal {
        return Ok(Reconfigured { layout, is_ours: false, started: Instant::now() });
    }
    let started = hand_out(&Routes::new(layout.clone(), peers), &units, patience).await;
    Ok(Reconfigured { layout, is_ours: true, started })
}

/// Stops the process before it can propose a layout that could lose an entry. `sealed` is the units
/// that answered the seal, each with its tail.
fn assert_follows(
    current: &Layout,
    next: &Layout,
    facts: &Facts,
    sealed: &BTreeMap<UnitId, Offset>,
) {
    assert_eq!((next.origin, next.epoch), (current.origin, current.epoch.next()));
    assert!(next.base >= current.base, "the base never falls");
    assert!(sealed.values().all(|tail| *tail <= next.base), "no sealed offset is granted again");
    for member in next.members.iter().filter(|member| member.state == MemberState::Current) {
        assert!(sealed.contains_key(&member.id), "a unit stays only if its seal was counted");
    }
    for share in current.shares() {
        // One that is joining will do, if it is to serve. No append can reach such a chain.
        let is_sealed = share.chain.holders().any(|unit| sealed.contains_key(&unit));
        assert!(is_sealed || share.range.end <= next.start(), "a unit of every chain is sealed");
    }
    for share in next.shares() {
        assert!(share.chain.holders().all(|it| sealed.contains_key(&it)), "no evicted unit serves");
        let Some(first) = share.first_from(next.start()).filter(|first| *first < next.base) else {
            continue;
        };
        let (extent, chain) = current.locate(first).expect("the start of the log never falls");
        let held = &current.extents[extent].chains[chain].units;
        let has_it = |&unit| {
            held.contains(&unit) || facts.copied.contains(&RangeCopy { extent, chain, unit })
        };
        assert!(
            share.chain.units.iter().all(has_it),
            "a unit serves only what it has a whole copy of"
        );
    }
}

/// Gives a layout to its sequencer and to `units`, and returns when the sequencer had it. A server
/// that misses it gets it with its next heartbeat.
pub(crate) async fn hand_out(routes: &Routes, units: &[UnitId], patience: Duration) -> Instant {
    let announce = async {
        if let Some(sequencer) = &routes.sequencer {
            let _ =
                timeout(patience, sequencer.call(Request::Announce(routes.layout.clone()))).await;
        }
        Instant::now()
    };
    let installs =
        units.iter().map(|unit| routes.unit(*unit).perform(UnitOp::Install(routes.layout.clone())));
    join(announce, timeout(patience, join_all(installs))).await.0
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;
    use crate::fixtures::{layout, sound, unit};

    #[test]
    fn a_layout_that_could_lose_an_entry_stops_its_proposer() {
        let current = Layout { base: Offset(5), ..layout("a1 b2 s3?") };
        let facts = Facts {
            units: "abs".chars().map(|it| (unit(it), sound(unit(it)))).collect(),
            ..Facts::default()
        };
        let is_stopped = |sealed: &str, edit: fn(&mut Layout)| {
            let mut next = plan(&current, &facts, Offset(10)).unwrap().layout;
            edit(&mut next);
            let sealed = sealed.chars().map(|it| (unit(it), Offset(10))).collect();
            catch_unwind(|| assert_follows(&current, &next, &facts, &sealed)).is_err()
        };
        assert!(!is_stopped("abs", |_| ()));
        assert!(is_stopped("as", |_| ()), "a unit stays unsealed");
        assert!(is_stopped("abs", |next| next.base = Offset(9)));
        assert!(is_stopped("abs", |next| next.epoch = next.epoch.next()));
        assert!(is_stopped("abs", |next| next.extents[0].chains[0].units.push(unit('s'))));
    }
}
