//! The claims on each lock, in the order made.
//!
//! A claim is granted once it conflicts with no earlier claim on any of its locks, granted or not.
//! All queues follow one order, so nobody is overtaken and no claims can wait for each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use milonga_runtime::{Handle, Keys, Object, Place};
use serde::{Deserialize, Serialize};

use super::LockMode;
use crate::lease::{Expiry, LeaseId, Leased, Leases, has_placed_ids};

/// A token is at least its offset times this, so tokens also rise from a deleted table to the next.
const TOKENS_PER_OFFSET: u64 = 1 << 12;
/// The most claims in its way that a caller who will not wait is told of.
const MAX_BLOCKERS: usize = 64;

/// The view of [`Locks`](super::Locks).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Table {
    pub(super) claims: Leases<Claim>,
    /// Only the locks that have a claim.
    pub(super) locks: Arc<BTreeMap<String, Line>>,
    last_token: u64,
}

/// What one caller holds or waits for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub(super) locks: BTreeMap<String, LockMode>,
    pub(super) label: String,
    /// None while it waits.
    pub(super) token: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Line {
    pub(super) all: BTreeSet<LeaseId>,
    exclusive: BTreeSet<LeaseId>,
}

/// An update of [`Locks`](super::Locks).
#[derive(Clone, Serialize, Deserialize)]
pub struct Update(pub(super) Change);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Change {
    Ask {
        claim: Claim,
        ttl: Duration,
        waits: bool,
    },
    Release(LeaseId),
    Renew(Vec<LeaseId>),
    Expire(Vec<Expiry>),
    /// A change whose new ids follow from its place in the log. Format 1 lacks this.
    Placed(Box<Change>),
}

impl Update {
    /// The change, with ids from its place in the log if the cluster's format allows.
    pub(super) fn placed(table: &Handle<Table>, change: Change) -> Self {
        Self(if has_placed_ids(table) { Change::Placed(Box::new(change)) } else { change })
    }
}

/// What an update of [`Locks`](super::Locks) found.
#[derive(Clone, Default)]
pub struct Answer {
    /// The claim that was made or released.
    pub(super) claim: Option<LeaseId>,
    /// For a claim that would not wait, some of those in its way.
    pub(super) blockers: Vec<LeaseId>,
}

impl Object for Table {
    const KIND: &str = "locks";
    type Update = Update;
    type Output = Answer;

    fn apply(&mut self, Update(change): Update, place: Place) -> Answer {
        let mut answer = Answer::default();
        match change {
            Change::Placed(change) => {
                self.claims.skip_to(place);
                return self.apply(Update(*change), place);
            }
            Change::Ask { claim, ttl, waits } => {
                if !waits {
                    let blockers = self.blockers(&claim, LeaseId(u64::MAX));
                    answer.blockers.extend(blockers.take(MAX_BLOCKERS));
                }
                answer.claim = answer.blockers.is_empty().then(|| self.admit(claim, ttl, place));
            }
            Change::Release(id) => {
                answer.claim = self.claims.release(id).map(|claim| self.dismiss(id, claim, place));
            }
            Change::Renew(ids) => ids.into_iter().for_each(|id| _ = self.claims.renew(id)),
            Change::Expire(expiries) => {
                for expiry in expiries {
                    if let Some(claim) = self.claims.expire(expiry) {
                        self.dismiss(expiry.lease(), claim, place);
                    }
                }
            }
        }
        answer
    }

    fn keys(Update(change): &Update) -> Keys {
        change.keys()
    }
}

impl Change {
    /// A transaction asks only whether a granted claim still stands.
    fn keys(&self) -> Keys {
        match self {
            Change::Placed(change) => change.keys(),
            Change::Ask { .. } | Change::Renew(_) => Keys::none(),
            Change::Release(id) => id.key(),
            Change::Expire(expiries) => expiries.iter().map(|it| it.lease().key()).collect(),
        }
    }
}

milonga_runtime::grants_leases!(Table, |table| table.claims.longest(|_| true));

impl Leased for Table {
    type Holding = Claim;

    fn leases(&self) -> &Leases<Claim> {
        &self.claims
    }

    fn renewal(leases: Vec<LeaseId>) -> Update {
        Update(Change::Renew(leases))
    }

    fn expiry(expiries: Vec<Expiry>) -> Update {
        Update(Change::Expire(expiries))
    }
}

impl Table {
    /// The claims before `id` that this one conflicts with.
    fn blockers(&self, claim: &Claim, id: LeaseId) -> impl Iterator<Item = LeaseId> {
        let rivals = claim.locks.iter().filter_map(|(name, mode)| {
            let line = self.locks.get(name)?;
            Some(if *mode == LockMode::Shared { &line.exclusive } else { &line.all })
        });
        rivals.flat_map(move |rivals| rivals.range(..id)).copied()
    }

    fn admit(&mut self, claim: Claim, ttl: Duration, place: Place) -> LeaseId {
        let locks = claim.locks.clone();
        let id = self.claims.grant(ttl, Claim { token: None, ..claim });
        for (name, mode) in locks {
            let line = Arc::make_mut(&mut self.locks).entry(name).or_default();
            line.all.insert(id);
            line.exclusive.extend((mode == LockMode::Exclusive).then_some(id));
        }
        self.consider(id, place);
        id
    }

    /// Takes an ended claim out of its lines, and grants what it held up.
    fn dismiss(&mut self, id: LeaseId, claim: Claim, place: Place) -> LeaseId {
        let (locks, mut freed) = (Arc::make_mut(&mut self.locks), BTreeSet::new());
        for name in claim.locks.keys() {
            let Some(line) = locks.get_mut(name) else { continue };
            let led_the_exclusive = line.exclusive.first() == Some(&id);
            line.all.remove(&id);
            line.exclusive.remove(&id);
            if led_the_exclusive {
                let behind = line.all.range(id..);
                freed.extend(behind.take_while(|next| !line.exclusive.contains(next)));
            }
            match line.all.first() {
                Some(first) => drop(freed.insert(*first)),
                None => drop(locks.remove(name)),
            }
        }
        freed.into_iter().for_each(|next| self.consider(next, place));
        id
    }

    fn consider(&mut self, id: LeaseId, place: Place) {
        let is_due =
            |claim: &Claim| claim.token.is_none() && self.blockers(claim, id).next().is_none();
        if self.claims.get(id).is_some_and(is_due)
            && let Some(claim) = self.claims.get_mut(id)
        {
            let least = place.offset().0.saturating_mul(TOKENS_PER_OFFSET);
            self.last_token = least.max(self.last_token.saturating_add(1));
            claim.token = Some(self.last_token);
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn conflict(one: &Claim, other: &Claim) -> bool {
        one.locks.iter().any(|(name, mode)| {
            other.locks.get(name).is_some_and(|its| [*its, *mode].contains(&LockMode::Exclusive))
        })
    }

    #[test]
    fn exactly_the_claims_with_no_earlier_rival_are_granted() {
        let (mut rng, mut table) = (Rng::with_seed(0), Table::default());
        for _ in 0..5_000 {
            let standing = Vec::from_iter(table.claims.iter().map(|(id, _)| id));
            let change = if rng.usize(..16) < standing.len() {
                Change::Release(standing[rng.usize(..standing.len())])
            } else {
                let wants = (0..rng.usize(1..3)).map(|_| {
                    let mode =
                        if rng.u8(..3) == 0 { LockMode::Exclusive } else { LockMode::Shared };
                    (rng.char('a'..='c').to_string(), mode)
                });
                let claim = Claim { locks: wants.collect(), label: String::new(), token: None };
                Change::Ask { claim, ttl: Duration::MAX, waits: rng.u8(..4) > 0 }
            };
            table.apply(Update(change), Place::PENDING);
            let claims = Vec::from_iter(table.claims.iter().map(|(_, claim)| claim));
            for (nth, claim) in claims.iter().enumerate() {
                let has_rival = claims[..nth].iter().any(|earlier| conflict(earlier, claim));
                assert_eq!(claim.token.is_none(), has_rival);
            }
            assert!(table.locks.values().all(|line| !line.all.is_empty()));
        }
    }
}
