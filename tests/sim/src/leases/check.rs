//! What must be true of a history.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Group, History, Holding, Kind};

/// A guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// No two holders count on one lock, one group or one ephemeral node at once.
    OneHolder(Kind),
    /// No lease ends while its holder may count on it.
    NoEarlyExpiry(Kind),
    /// Tokens rise from holder to holder, and no id is given twice, even by another table.
    Fencing,
    /// A group's messages are delivered in order, all of them, and none after it was acknowledged.
    Order,
    /// After the faults, all that the dead held can be had, and the queue empties.
    Liveness,
}

/// The checks that fail, each with its first cause.
pub(super) fn violations(history: &History) -> BTreeMap<Check, String> {
    let mut found = BTreeMap::new();
    let mut fail = |check, why| _ = found.entry(check).or_insert(why);
    let mut ids = BTreeSet::new();
    for (nth, holding) in history.holdings.iter().enumerate() {
        let kind = holding.kind;
        if holding.ended.is_some_and(|ended| ended < holding.until) {
            fail(Check::NoEarlyExpiry(kind), format!("{holding:?}"));
        }
        if holding.id.is_some_and(|id| !ids.insert((kind, id))) {
            fail(Check::Fencing, format!("the id is not new in {holding:?}"));
        }
        // One that was over before its holder heard of it may come in any order.
        let is_rival = |it: &&Holding| it.conflicts_with(holding) && it.from < it.until;
        for earlier in history.holdings[..nth].iter().filter(is_rival) {
            if holding.from < earlier.until.min(holding.until) {
                fail(Check::OneHolder(kind), format!("{earlier:?} and {holding:?}"));
            }
            let tokens = earlier.token.zip(holding.token).filter(|_| holding.from < holding.until);
            if tokens.is_some_and(|(earlier, later)| earlier >= later) {
                fail(Check::Fencing, format!("{earlier:?} and then {holding:?}"));
            }
        }
    }
    for (number, group) in history.groups.iter().enumerate() {
        if let Err(why) = in_order(group, history.hangs.is_empty()) {
            fail(Check::Order, format!("group {number}: {why}"));
        }
    }
    if !history.hangs.is_empty() {
        fail(Check::Liveness, format!("{:?} did not end", history.hangs));
    }
    found
}

impl Holding {
    fn conflicts_with(&self, other: &Self) -> bool {
        let clashes = |(number, alone): &(usize, bool)| {
            other.resources.iter().any(|its| its.0 == *number && (its.1 || *alone))
        };
        self.kind == other.kind && self.resources.iter().any(clashes)
    }
}

fn in_order(group: &Group, is_drained: bool) -> Result<(), String> {
    let mut next = 0;
    for &(message, acknowledged) in &group.deliveries {
        if message != next && message + 1 != next {
            return Err(format!("message {message} came when {next} was next"));
        } else if message < acknowledged {
            return Err(format!("message {message} came after it was acknowledged"));
        }
        next = message + 1;
    }
    match is_drained && next < group.pushed {
        true => Err(format!("message {next} never came")),
        false => Ok(()),
    }
}
