//! The replicated part: which leases stand, and how often each was renewed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use milonga_runtime::Place;
use serde::{Deserialize, Serialize};

/// Leaves room for all the grants that share an entry.
const IDS_PER_OFFSET: u64 = 1 << 12;
/// From here ids only count up, so that they stay positive as ZooKeeper's signed session ids.
const HIGHEST_SKIP: u64 = 7 << 60;

/// A restore makes ids leap by more than this.
const LEAP: u64 = IDS_PER_OFFSET << 32;

/// With its field names, and a holding of the usual size.
const LEASE_WEIGHT: u64 = 128;

/// Names a lease within its object. It is above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseId(pub u64);

/// An observer's word that a lease has run out since one of its renewals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    pub(super) lease: LeaseId,
    pub(super) renewals: u64,
}

impl Expiry {
    /// The lease.
    pub fn lease(self) -> LeaseId {
        self.lease
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Lease<T> {
    ttl: Duration,
    renewals: u64,
    holding: T,
}

/// The leases that stand, each with what it holds. A clone costs nothing until either is changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leases<T> {
    granted: u64,
    standing: Arc<BTreeMap<LeaseId, Lease<T>>>,
    /// From format 2: every id that has been [adopted](Self::adopt).
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    adopted: Arc<BTreeSet<LeaseId>>,
    /// From format 2: the first and the last of some ids below `granted` that never were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    passed_over: Vec<(u64, u64)>,
}

impl<T> Default for Leases<T> {
    fn default() -> Self {
        let (granted, standing, adopted, passed_over) = Default::default();
        Self { granted, standing, adopted, passed_over }
    }
}

impl<T> Leases<T> {
    /// What the lease holds, if it stands.
    pub fn get(&self, id: LeaseId) -> Option<&T> {
        self.standing.get(&id).map(|lease| &lease.holding)
    }

    /// About the bytes that they take in a checkpoint.
    pub fn weight(&self) -> u64 {
        self.standing.len() as u64 * LEASE_WEIGHT
    }

    /// How many stand.
    pub fn len(&self) -> usize {
        self.standing.len()
    }

    /// Whether none stands.
    pub fn is_empty(&self) -> bool {
        self.standing.is_empty()
    }

    /// Every lease, in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = (LeaseId, &T)> {
        self.standing.iter().map(|(id, lease)| (*id, &lease.holding))
    }

    /// The longest time to live of those whose holding `counts`, or zero if there is none.
    pub fn longest(&self, counts: impl Fn(&T) -> bool) -> Duration {
        let counted = self.standing.values().filter(|lease| counts(&lease.holding));
        counted.map(|lease| lease.ttl).max().unwrap_or_default()
    }

    /// Raises the next id to one that follows from the place of the update that will grant it.
    /// Offsets never repeat, so it is then also above those of a deleted object, and those that a
    /// restore has lost.
    ///
    /// Updates that were stored without this call must go on being applied without it.
    pub fn skip_to(&mut self, place: Place) {
        let least = place.offset().0.saturating_mul(IDS_PER_OFFSET).min(HIGHEST_SKIP);
        self.granted = self.granted.max(least);
    }

    /// [`skip_to`](Self::skip_to), for a table that [adopts](Self::adopt). It notes the ids before
    /// its first, and those that a restore leaps over, which reach those of ZooKeeper's servers.
    pub(crate) fn skip_and_note(&mut self, place: Place) {
        let last = self.granted;
        self.skip_to(place);
        if self.granted - last >= if last == 0 { 1 } else { LEAP } {
            self.passed_over.push((last + 1, self.granted));
        }
    }

    /// What would end the lease now, and the time that must pass first.
    pub(super) fn term(&self, id: LeaseId) -> Option<(Expiry, Duration)> {
        self.standing.get(&id).map(|lease| lease.term(id))
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = (Expiry, Duration)> {
        self.standing.iter().map(|(id, lease)| lease.term(*id))
    }
}

impl<T> Lease<T> {
    fn term(&self, id: LeaseId) -> (Expiry, Duration) {
        (Expiry { lease: id, renewals: self.renewals }, self.ttl)
    }
}

impl<T: Clone> Leases<T> {
    /// Starts a lease that lasts for `ttl` after each renewal.
    pub fn grant(&mut self, ttl: Duration, holding: T) -> LeaseId {
        self.granted += 1;
        while self.adopted.contains(&LeaseId(self.granted)) {
            self.granted += 1;
        }
        let id = LeaseId(self.granted);
        Arc::make_mut(&mut self.standing).insert(id, Lease { ttl, renewals: 0, holding });
        id
    }

    /// Starts a lease under the id that it had elsewhere, or renews it if it stands already. Says
    /// whether it could: not if that id may have been granted here.
    ///
    /// Later grants pass over the id, and do not rise above it. They could then no longer follow
    /// from their places, which is what keeps them from repeating after a restore.
    pub(crate) fn adopt(&mut self, id: LeaseId, ttl: Duration, holding: T) -> bool {
        let was_passed_over =
            self.passed_over.iter().any(|(from, to)| (*from..=*to).contains(&id.0));
        if id.0 <= self.granted && !was_passed_over && !self.adopted.contains(&id) {
            return false;
        }
        Arc::make_mut(&mut self.adopted).insert(id);
        // Ids rise faster than renewals, so no expiry from an earlier adoption has this count.
        let lease = Lease { ttl, renewals: self.granted, holding };
        Arc::make_mut(&mut self.standing).entry(id).or_insert(lease).renewals += 1;
        true
    }

    /// What the lease holds, to be changed without a renewal.
    pub fn get_mut(&mut self, id: LeaseId) -> Option<&mut T> {
        Arc::make_mut(&mut self.standing).get_mut(&id).map(|lease| &mut lease.holding)
    }

    /// Starts the lease's time again, if it stands, and gives what it holds.
    pub fn renew(&mut self, id: LeaseId) -> Option<&mut T> {
        let lease = Arc::make_mut(&mut self.standing).get_mut(&id)?;
        lease.renewals += 1;
        Some(&mut lease.holding)
    }

    /// Ends the lease, if it stands.
    pub fn release(&mut self, id: LeaseId) -> Option<T> {
        Arc::make_mut(&mut self.standing).remove(&id).map(|lease| lease.holding)
    }

    /// Ends the lease, unless it has been renewed since its observer saw it.
    pub fn expire(&mut self, expiry: Expiry) -> Option<T> {
        self.term(expiry.lease).filter(|(current, _)| *current == expiry)?;
        self.release(expiry.lease)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_loses_to_a_later_renewal() {
        let mut leases = Leases::default();
        let id = leases.grant(Duration::from_secs(1), "held");
        let (stale, _) = leases.term(id).unwrap();
        leases.renew(id).unwrap();
        assert_eq!(leases.expire(stale), None);
        assert_eq!(leases.expire(leases.term(id).unwrap().0), Some("held"));
    }

    #[test]
    fn a_lost_lease_touches_no_successor() {
        let mut leases = Leases::default();
        let lost = leases.grant(Duration::from_secs(1), "first");
        let (expiry, _) = leases.term(lost).unwrap();
        leases.expire(expiry).unwrap();
        let next = leases.grant(Duration::from_secs(1), "second");
        assert!(next > lost);
        assert_eq!(leases.renew(lost), None);
        assert_eq!((leases.release(lost), leases.expire(expiry)), (None, None));
        assert_eq!(leases.get(next), Some(&"second"));
    }
}
