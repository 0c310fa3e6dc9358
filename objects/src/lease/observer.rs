//! Watching leases, and expiring those that run out.

use std::convert::Infallible;
use std::time::Duration;

use milonga_runtime::{Error, Handle};
use tokio::time::{Instant, sleep};

use super::timers::{Plan, Timers};
use super::{Expiry, LeaseId, Leased, is_passing};

/// Keeps an expiry well within the size of an update. The rest follow at once.
const EXPIRIES_PER_UPDATE: usize = 4096;
/// The pause after a round has failed. The client has already retried for its whole timeout.
const RETRY: Duration = Duration::from_millis(100);

/// Expires the object's leases as they run out, for as long as it is polled. Any number of
/// processes may do so at once. It outlasts failures of the log, and ends only with the handle.
pub async fn police<O: Leased>(object: &Handle<O>) -> Error {
    let mut timers = Timers::default();
    let terms = |view: &O| Some(view.leases().terms().collect()).filter(|t: &Vec<_>| !t.is_empty());
    loop {
        let Err::<Infallible, _>(error) = async {
            loop {
                let mut standing = Some(object.wait_for(terms).await?);
                while let Some(found) = standing {
                    standing = follow(object, timers.round(found, Instant::now()), terms).await?;
                }
            }
        }
        .await;
        if !is_passing(&error) {
            return error;
        }
        sleep(RETRY).await;
    }
}

/// Watches one lease until it is renewed or has ended, expires it if it runs out first, and says
/// whether it has ended. This is for a caller that will not stay, so that a dead holder does not
/// keep out one such caller after another.
pub async fn outlast<O: Leased>(object: &Handle<O>, lease: LeaseId) -> Result<bool, Error> {
    let (mut timers, term) = (Timers::default(), |view: &O| view.leases().term(lease));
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
    Plan { pause, append }: Plan,
    look: impl FnOnce(&O) -> R,
) -> Result<R, Error> {
    sleep(pause).await;
    let Some(mut expiries): Option<Vec<Expiry>> = append else { return object.read(look).await };
    expiries.truncate(EXPIRIES_PER_UPDATE);
    object.update(O::expiry(expiries)).await?;
    object.read_stale(look)
}
