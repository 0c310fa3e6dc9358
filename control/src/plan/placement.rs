//! Grouping units into chains.

use std::cmp::{self, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use milonga_protocol::wire::{Chain, Layout, Member, UnitId};

/// The largest failure that a chain survives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spread {
    Node,
    Host,
    Rack,
}

impl Spread {
    pub(super) fn of(chain: &[&Member]) -> Self {
        let differ =
            |place: fn(&Member) -> &str| chain.iter().any(|unit| place(unit) != place(chain[0]));
        if differ(|unit| &unit.rack) {
            Self::Rack
        } else if differ(|unit| unit.node.host()) {
            Self::Host
        } else {
            Self::Node
        }
    }
}

pub(super) fn members<'a>(layout: &'a Layout, units: &[UnitId]) -> Vec<&'a Member> {
    units.iter().filter_map(|unit| layout.member(*unit)).collect()
}

/// How many nodes these units are on. Drives that have moved can share one.
pub(super) fn nodes(chain: &[&Member]) -> usize {
    BTreeSet::from_iter(chain.iter().map(|unit| &unit.node)).len()
}

/// As many chains of `copies` units as can be formed at the widest spread that any can have, so
/// that no part of the log is weaker than the rest. No chain has two units of one node.
///
/// The `old` chains are kept, in their places, unless starting afresh does better.
pub(crate) fn form_chains(units: &[&Member], copies: usize, old: &[Chain]) -> Vec<Chain> {
    let find = |id: &_| units.iter().copied().find(|unit| unit.id == *id);
    let (mut kept, mut loose) = (Vec::new(), units.to_vec());
    for chain in old.iter().filter(|chain| chain.units.len() == copies) {
        let members: Option<Vec<_>> = chain.units.iter().map(find).collect();
        let is_usable = |members: &Vec<_>| {
            members.iter().all(|unit| loose.contains(unit)) && nodes(members) == copies
        };
        if let Some(members) = members.filter(is_usable) {
            loose.retain(|unit| !members.contains(unit));
            kept.push(members);
        }
    }
    kept.extend(group(loose, copies));
    let mut chains = widest(kept);
    let worth =
        |chains: &[Vec<&Member>]| (chains.first().map(|chain| Spread::of(chain)), chains.len());
    let best_possible = (units.first().map(|_| Spread::of(units)), units.len() / copies);
    if worth(&chains) < best_possible {
        chains =
            cmp::max_by_key(widest(group(units.to_vec(), copies)), chains, |chains| worth(chains));
    }

    // With survivors where they were, a rebuilt extent ends up equal to the new one, and merges.
    let old_place = |unit: &&Member| {
        let mut places = old
            .iter()
            .enumerate()
            .filter_map(|(at, chain)| Some((at, chain.holders().position(|id| id == unit.id)?)));
        places.next().unwrap_or((usize::MAX, 0))
    };
    chains.iter_mut().for_each(|chain| chain.sort_by_key(old_place));
    chains.sort_by_key(|chain| old_place(&chain[0]));
    chains.iter().map(|chain| Chain::new(chain.iter().map(|unit| unit.id).collect())).collect()
}

fn widest(mut chains: Vec<Vec<&Member>>) -> Vec<Vec<&Member>> {
    let widest = chains.iter().map(|chain| Spread::of(chain)).max();
    chains.retain(|chain| Some(Spread::of(chain)) == widest);
    chains
}

/// Takes units from wherever most are left, so that the last ones are not all in one place.
fn group(mut loose: Vec<&Member>, copies: usize) -> Vec<Vec<&Member>> {
    let mut chains = Vec::new();
    let mut left = BTreeMap::<_, usize>::new();
    loose
        .iter()
        .flat_map(|unit| places(unit))
        .for_each(|place| *left.entry(place).or_default() += 1);
    loop {
        let mut chain = Vec::<&Member>::new();
        while chain.len() < copies {
            let is_new = |place| chain.iter().all(|other| !places(other).contains(&place));
            let merits = loose.iter().enumerate().filter_map(|(index, unit)| {
                let places @ [rack, host, node] = places(unit);
                is_new(node).then(|| {
                    (is_new(rack), is_new(host), places.map(|place| left[&place]), Reverse(index))
                })
            });
            let Some((.., Reverse(best))) = merits.max() else { return chains };
            let unit = loose.remove(best);
            places(unit).into_iter().for_each(|place| *left.entry(place).or_default() -= 1);
            chain.push(unit);
        }
        chains.push(chain);
    }
}

/// What a unit fails together with.
fn places(unit: &Member) -> [(Spread, &str); 3] {
    [
        (Spread::Rack, &unit.rack),
        (Spread::Host, unit.node.host()),
        (Spread::Node, unit.node.as_str()),
    ]
}
