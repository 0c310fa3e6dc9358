//! One change of epoch: seal, agree on the next layout, and hand it out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all, try_join, try_join_all};
use milonga_protocol::transport::{Peers, Routes};
use milonga_protocol::wire::{
    Doubt, Layout, MemberState, Offset, Request, Sealed, Timestamp, UnitId, UnitOp,
};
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
    let seals = try_join_all(units.iter().map(|unit| routes.unit(*unit).seal()));
    let seals = timeout(patience, try_join(seals, reckon_time(&routes, &units).map(Ok)));
    let (seals, reckoned) =
        seals.await.map_err(|_| ControlError::Timeout("a unit is slow to seal".into()))??;
    let seals = BTreeMap::from_iter(units.iter().copied().zip(seals));
    let tails = BTreeMap::from_iter(seals.iter().map(|(unit, sealed)| (*unit, sealed.tail)));
    let base = tails.values().copied().fold(current.base, Offset::max);
    let Plan { layout: planned, .. } = plan(&current, facts, base)?;
    let proposal = Layout { time: starting_time(&current, &seals, reckoned), ..planned };
    assert_follows(&current, &proposal, facts, &tails);

    let layout = store.propose(&proposal).await.map_err(ControlError::Undecided)?;
    if *layout != proposal {
        return Ok(Reconfigured { layout, is_ours: false, started: Instant::now() });
    }
    let started = hand_out(&Routes::new(layout.clone(), peers), &units, patience).await;
    Ok(Reconfigured { layout, is_ours: true, started })
}

/// The time by monotonic clocks alone, if the nodes of `units` are too few to outvote a wrong wall
/// clock. It is behind after a restart, so a cluster of one node is left to its wall clock.
async fn reckon_time(routes: &Routes, units: &[UnitId]) -> Option<Timestamp> {
    let layout = &routes.layout;
    let peers = units.iter().map(|unit| &routes.unit(*unit).peer);
    let peers = BTreeMap::from_iter(peers.map(|peer| (peer.address(), peer)));
    // A drive that is away may be in another node, wherever it was last seen.
    let is_one_node = peers.len() == 1 && units.len() == layout.members.len();
    if peers.len() > 2 || is_one_node {
        return None;
    }
    let ages = Vec::from_iter(peers.values().map(|peer| peer.epoch_age(layout.epoch)));
    Some(layout.time.after(join_all(ages).await.into_iter().flatten().max().unwrap_or_default()))
}

/// When the epoch after `current` begins. The log's time never falls, and it follows the median of
/// the nodes' clocks and any `reckoned` time, since one clock that ran ahead would otherwise take it
/// there for good.
fn starting_time(
    current: &Layout,
    seals: &BTreeMap<UnitId, Sealed>,
    reckoned: Option<Timestamp>,
) -> Timestamp {
    let clocks = current.members.iter().filter_map(|it| Some((&it.node, seals.get(&it.id)?.clock)));
    let mut clocks = Vec::from_iter(BTreeMap::from_iter(clocks).into_values().chain(reckoned));
    clocks.sort_unstable();
    let median = clocks.get(clocks.len().saturating_sub(1) / 2).copied();
    seals.values().map(|sealed| sealed.latest).chain(median).fold(current.time, Timestamp::max)
}

/// Stops the process before it can propose a layout that could lose an entry. `sealed` is the units
/// that answered the seal, each with its tail.
pub(crate) fn assert_follows(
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
            held.contains(&unit)
                || facts.copied.contains(&RangeCopy { extent, chain, unit })
                || (facts.merged && current.is_merging_to(unit, &(first..first.next())))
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
    fn time_never_falls_and_one_wrong_clock_does_not_move_it() {
        let mut current = Layout { time: Timestamp(50), ..layout("a1 b2 c3 d3 e3") };
        // The last three drives are one node's.
        current.members[3].node = current.members[2].node.clone();
        current.members[4].node = current.members[2].node.clone();
        let time_with = |latest, clocks: &[u64], reckoned: Option<u64>| {
            let seal = |clock: &u64| Sealed {
                tail: Offset(0),
                latest: Timestamp(latest),
                clock: Timestamp(*clock),
            };
            let seals = "abcde".chars().map(unit).zip(clocks.iter().map(seal));
            starting_time(&current, &seals.collect(), reckoned.map(Timestamp)).0
        };
        let time = |latest, clocks| time_with(latest, clocks, None);
        assert_eq!(time(60, &[100, 101, 900, 900, 900]), 101);
        assert_eq!(time(60, &[100, 101, 1, 1, 1]), 100);
        assert_eq!(time(60, &[900, 100]), 100);
        assert_eq!(time(200, &[100, 101]), 200);
        assert_eq!(time(0, &[1, 2]), 50);
        assert_eq!(time_with(60, &[900], Some(99)), 99);
        assert_eq!(time_with(60, &[1, 100], Some(99)), 99);
        assert_eq!(time_with(60, &[100, 101], Some(50)), 100);
    }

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
