//! The claims on each lock, in the order made.
//!
//! A claim is granted once it conflicts with no earlier claim on any of its locks, granted or not.
//! All queues follow one order, so nobody is overtaken and no claims can wait for each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use milonga_runtime::{Class, Keys, Object, Place};
use serde::{Deserialize, Serialize};

use crate::lease::{Expiry, LeaseId, Leased, Leases};

/// A token is at least its offset times this, so tokens also rise from a deleted table to the next.
const TOKENS_PER_OFFSET: u64 = 1 << 12;
/// The most claims in its way that a caller who will not wait is told of.
const MAX_BLOCKERS: usize = 64;

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LockMode {
    /// Beside any others who share it.
    Shared,
    /// Alone.
    Exclusive,
}

/// The view of [`Locks`](super::Locks).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LocksView {
    pub(super) claims: Leases<ClaimRecord>,
    /// Only the locks that have a claim.
    pub(super) locks: Arc<BTreeMap<String, WaitQueue>>,
    last_token: u64,
}

/// What one caller holds or waits for.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClaimRecord {
    pub(super) locks: BTreeMap<String, LockMode>,
    pub(super) label: String,
    /// None while it waits.
    pub(super) token: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct WaitQueue {
    pub(super) all: BTreeSet<LeaseId>,
    exclusive: BTreeSet<LeaseId>,
}

/// An update of [`Locks`](super::Locks).
#[derive(Clone, Serialize, Deserialize)]
pub struct LocksUpdate(pub(super) LocksOp);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum LocksOp {
    Ask {
        claim: ClaimRecord,
        ttl: Duration,
        waits: bool,
    },
    Release(LeaseId),
    Renew(Vec<LeaseId>),
    Expire(Vec<Expiry>),
    /// A change whose new ids follow from its place in the log. Format 1 lacks this.
    Placed(Box<LocksOp>),
}

impl LocksUpdate {
    /// The change, with ids from its place in the log.
    pub(super) fn placed(change: LocksOp) -> Self {
        Self(LocksOp::Placed(Box::new(change)))
    }
}

/// What an update of [`Locks`](super::Locks) found.
#[derive(Clone, Default)]
pub struct LocksOutput {
    /// The claim that was made or released.
    pub(super) claim: Option<LeaseId>,
    /// For a claim that would not wait, some of those in its way.
    pub(super) blockers: Vec<LeaseId>,
}

impl Object for LocksView {
    const KIND: &str = "locks";
    const CREATION: Class = Class::Frees;
    type Update = LocksUpdate;
    type Output = LocksOutput;

    fn apply(&mut self, LocksUpdate(change): LocksUpdate, place: Place) -> LocksOutput {
        let mut output = LocksOutput::default();
        match change {
            LocksOp::Placed(change) => {
                self.claims.skip_to(place);
                return self.apply(LocksUpdate(*change), place);
            }
            LocksOp::Ask { claim, ttl, waits } => {
                if !waits {
                    let blockers = self.blockers(&claim, LeaseId(u64::MAX));
                    output.blockers.extend(blockers.take(MAX_BLOCKERS));
                }
                output.claim = output.blockers.is_empty().then(|| self.admit(claim, ttl, place));
            }
            LocksOp::Release(id) => {
                output.claim = self.claims.release(id).map(|claim| self.dismiss(id, claim, place));
            }
            LocksOp::Renew(ids) => ids.into_iter().for_each(|id| _ = self.claims.renew(id)),
            LocksOp::Expire(expiries) => {
                for expiry in expiries {
                    if let Some(claim) = self.claims.expire(expiry) {
                        self.dismiss(expiry.lease(), claim, place);
                    }
                }
            }
        }
        output
    }

    /// A claim goes with its lease.
    fn class(_: &LocksUpdate) -> Class {
        Class::Frees
    }

    fn weight(&self) -> Option<u64> {
        Some(self.claims.weight())
    }

    fn keys(LocksUpdate(change): &LocksUpdate) -> Keys {
        change.keys()
    }
}

impl LocksOp {
    /// A transaction asks only whether a granted claim still stands.
    fn keys(&self) -> Keys {
        match self {
            LocksOp::Placed(change) => change.keys(),
            LocksOp::Ask { .. } | LocksOp::Renew(_) => Keys::none(),
            LocksOp::Release(id) => id.key(),
            LocksOp::Expire(expiries) => expiries.iter().map(|it| it.lease().key()).collect(),
        }
    }
}

milonga_runtime::grants_leases!(LocksView, |table| table.claims.longest(|_| true));

impl Leased for LocksView {
    type Holding = ClaimRecord;

    fn leases(&self) -> &Leases<ClaimRecord> {
        &self.claims
    }

    fn renewal(leases: Vec<LeaseId>) -> LocksUpdate {
        LocksUpdate(LocksOp::Renew(leases))
    }

    fn expiry(expiries: Vec<Expiry>) -> LocksUpdate {
        LocksUpdate(LocksOp::Expire(expiries))
    }
}

impl LocksView {
    /// The claims before `id` that this one conflicts with.
    fn blockers(&self, claim: &ClaimRecord, id: LeaseId) -> impl Iterator<Item = LeaseId> {
        let rivals = claim.locks.iter().filter_map(|(name, mode)| {
            let queue = self.locks.get(name)?;
            Some(if *mode == LockMode::Shared { &queue.exclusive } else { &queue.all })
        });
        rivals.flat_map(move |rivals| rivals.range(..id)).copied()
    }

    fn admit(&mut self, claim: ClaimRecord, ttl: Duration, place: Place) -> LeaseId {
        let locks = claim.locks.clone();
        let id = self.claims.grant(ttl, ClaimRecord { token: None, ..claim });
        for (name, mode) in locks {
            let queue = Arc::make_mut(&mut self.locks).entry(name).or_default();
            queue.all.insert(id);
            queue.exclusive.extend((mode == LockMode::Exclusive).then_some(id));
        }
        self.consider(id, place);
        id
    }

    /// Takes an ended claim out of its queues, and grants what it held up.
    fn dismiss(&mut self, id: LeaseId, claim: ClaimRecord, place: Place) -> LeaseId {
        let (locks, mut freed) = (Arc::make_mut(&mut self.locks), BTreeSet::new());
        for name in claim.locks.keys() {
            let Some(queue) = locks.get_mut(name) else { continue };
            let led_the_exclusive = queue.exclusive.first() == Some(&id);
            queue.all.remove(&id);
            queue.exclusive.remove(&id);
            if led_the_exclusive {
                let behind = queue.all.range(id..);
                freed.extend(behind.take_while(|next| !queue.exclusive.contains(next)));
            }
            match queue.all.first() {
                Some(first) => drop(freed.insert(*first)),
                None => drop(locks.remove(name)),
            }
        }
        freed.into_iter().for_each(|next| self.consider(next, place));
        id
    }

    fn consider(&mut self, id: LeaseId, place: Place) {
        let is_due = |claim: &ClaimRecord| {
            claim.token.is_none() && self.blockers(claim, id).next().is_none()
        };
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

    fn conflict(one: &ClaimRecord, other: &ClaimRecord) -> bool {
        one.locks.iter().any(|(name, mode)| {
            other.locks.get(name).is_some_and(|its| [*its, *mode].contains(&LockMode::Exclusive))
        })
    }

    #[test]
    fn exactly_the_claims_with_no_earlier_rival_are_granted() {
        let (mut rng, mut table) = (Rng::with_seed(0), LocksView::default());
        for _ in 0..5_000 {
            let standing = Vec::from_iter(table.claims.iter().map(|(id, _)| id));
            let change = if rng.usize(..16) < standing.len() {
                LocksOp::Release(standing[rng.usize(..standing.len())])
            } else {
                let wants = (0..rng.usize(1..3)).map(|_| {
                    let mode =
                        if rng.u8(..3) == 0 { LockMode::Exclusive } else { LockMode::Shared };
                    (rng.char('a'..='c').to_string(), mode)
                });
                let claim =
                    ClaimRecord { locks: wants.collect(), label: String::new(), token: None };
                LocksOp::Ask { claim, ttl: Duration::MAX, waits: rng.u8(..4) > 0 }
            };
            table.apply(LocksUpdate(change), Place::PENDING);
            let claims = Vec::from_iter(table.claims.iter().map(|(_, claim)| claim));
            for (nth, claim) in claims.iter().enumerate() {
                let has_rival = claims[..nth].iter().any(|earlier| conflict(earlier, claim));
                assert_eq!(claim.token.is_none(), has_rival);
            }
            assert!(table.locks.values().all(|queue| !queue.all.is_empty()));
        }
    }
}
