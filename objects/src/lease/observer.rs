//! Watching leases, and expiring those that run out.

use std::time::Duration;

use milonga_runtime::{Error, Handle};
use tokio::time::{Instant, sleep};

use super::timers::{LeaseTimers, NextRound};
use super::{Expiry, LeaseId, Leased, is_transient};

/// Keeps an expiry well within the size of an update. The rest follow at once.
const EXPIRIES_PER_UPDATE: usize = 4096;
/// The pause after a round has failed.
const RETRY: Duration = Duration::from_millis(100);

/// Expires the object's leases as they run out, for as long as it is polled. Any number of
/// processes may do so at once. It outlasts failures of the log, and ends only with the handle.
pub async fn expire_overdue<O: Leased>(object: &Handle<O>) -> Error {
    expire_after(object, |_, _, ttl| ttl).await
}

/// [`expire_overdue`], where `term` says how long a lease with a given TTL lasts after its last
/// renewal. That must be no less than its holder counts on.
pub(crate) async fn expire_after<O: Leased>(
    object: &Handle<O>,
    term: impl Fn(&O, LeaseId, Duration) -> Duration,
) -> Error {
    let mut timers = LeaseTimers::default();
    let terms = |view: &O| {
        let terms = view.leases().terms();
        let terms = terms.map(|(expiry, ttl)| (expiry, term(view, expiry.lease(), ttl)));
        Some(Vec::from_iter(terms)).filter(|terms| !terms.is_empty())
    };
    let mut plan = None;
    loop {
        let standing = match plan {
            None => object.wait_for(terms).await.map(Some),
            Some(plan) => follow(object, plan, terms).await,
        };
        plan = match standing {
            Ok(standing) => standing.map(|terms| timers.round(terms, Instant::now())),
            // A log that refuses appends at once can still be read, so only an append ends a stall.
            Err(error) if is_transient(&error) => {
                Some(NextRound { pause: RETRY, append: Some(vec![]) })
            }
            Err(error) => return error,
        };
    }
}

/// Watches one lease until it is renewed or has ended, expires it if it runs out first, and says
/// whether it has ended. This is for a caller that will not stay, so that a dead holder does not
/// keep out one such caller after another.
pub async fn expire_unless_renewed<O: Leased>(
    object: &Handle<O>,
    lease: LeaseId,
) -> Result<bool, Error> {
    let (mut timers, term) = (LeaseTimers::default(), |view: &O| view.leases().term(lease));
    let Some(first) = object.read(term).await? else { return Ok(true) };
    loop {
        match follow(object, timers.round([first], Instant::now()), term).await? {
            Some(current) if current == first => {}
            current => return Ok(current.is_none()),
        }
    }
}

/// Makes the round that was planned, and looks at the view as that leaves it.
async fn follow<O: Leased, R>(
    object: &Handle<O>,
    NextRound { pause, append }: NextRound,
    look: impl FnOnce(&O) -> R,
) -> Result<R, Error> {
    sleep(pause).await;
    let Some(mut expiries): Option<Vec<Expiry>> = append else { return object.read(look).await };
    expiries.truncate(EXPIRIES_PER_UPDATE);
    object.update(O::expiry(expiries)).await?;
    object.read_stale(look)
}
