//! Leases: what an object lends to a process for as long as that process shows that it lives.
//!
//! An object keeps [`Leases`] in its view, and implements [`Leased`]. A holder renews through a
//! [`Tenure`], and anyone who wants a dead holder gone runs [`expire_overdue`] or
//! [`expire_unless_renewed`].
//!
//! - An expiry is an update that names the last renewal its writer saw, and loses to a later one.
//!   So all views agree on who holds what, and none reads a clock.
//! - An observer times a lease on its own monotonic clock, from when it first saw that renewal. A
//!   holder counts from before it sent it, and counts a suspend of its machine, so it always knows
//!   first that its time may be up.
//! - Time counts against a holder only while the log takes appends. After a stall, every lease
//!   gets its whole time again.
//! - An id is never granted twice, and ids rise. A holder that has lost its lease can touch no
//!   other, and an id serves as a fencing token. With [`Leases::skip_to`], that also holds across a
//!   restore, and from a deleted object to the next of its name.
//! - With [`grants_leases`](crate::grants_leases), a deleted object has no successor until its leases
//!   have run out.

mod keep_alive;
mod moment;
mod observer;
mod table;
mod tenure;
mod timers;

use std::time::Duration;

use milonga_runtime::{Error, Handle, Keys, Object, Transaction};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::keep_alive::KeepAlive;
pub use self::moment::Moment;
pub(crate) use self::observer::expire_after;
pub use self::observer::{expire_overdue, expire_unless_renewed};
pub use self::table::{Expiry, LeaseId, Leases};
pub use self::tenure::{Lapse, Tenure};

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(10);
const MIN_TTL: Duration = Duration::from_millis(10);
pub(crate) const MAX_TTL: Duration = Duration::from_secs(24 * 3600);

/// An object whose view has [`Leases`].
pub trait Leased: Object {
    /// What the object keeps with each lease.
    type Holding;

    /// The leases that stand.
    fn leases(&self) -> &Leases<Self::Holding>;

    /// The update that calls [`Leases::renew`] for each of these.
    fn renewal(leases: Vec<LeaseId>) -> Self::Update;

    /// The update that calls [`Leases::expire`] for each of these. An observer also sends it empty,
    /// to see whether the log takes appends, and then it should name no keys.
    fn expiry(expiries: Vec<Expiry>) -> Self::Update;
}

/// Whether the same call may succeed once the log is back.
pub(crate) fn is_transient(error: &Error) -> bool {
    match error {
        Error::Log(error) => !matches!(error, milonga_runtime::client::Error::Denied(_)),
        _ => matches!(error, Error::OutcomeUnknown(_)),
    }
}

/// Repeats a call for as long as the log fails it.
pub(crate) async fn retry_transient<T, F: Future<Output = Result<T, Error>>>(
    call: impl Fn() -> F,
) -> Result<T, Error> {
    loop {
        match call().await {
            Err(error) if is_transient(&error) => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            result => return result,
        }
    }
}

/// [`expire_overdue`], in a task of its own.
pub(crate) fn expiry_task<O: Leased>(object: &Handle<O>) -> AbortOnDropHandle<Error> {
    let object = object.clone();
    AbortOnDropHandle::new(tokio::spawn(async move { expire_overdue(&object).await }))
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<(), String> {
    match (MIN_TTL..=MAX_TTL).contains(&ttl) {
        true => Ok(()),
        false => Err(format!("a lease must last from 10 ms to a day, not {ttl:?}")),
    }
}

/// The time to live that is allowed, and closest to this one.
pub(crate) fn nearest_ttl(ttl: Duration) -> Duration {
    ttl.clamp(MIN_TTL, MAX_TTL)
}

impl LeaseId {
    /// What an update that may end the lease must name, for [`LeaseId::stands_in`].
    pub(crate) fn key(self) -> Keys {
        Keys::one(self.0.to_be_bytes())
    }

    /// Lets a transaction commit only while the lease stands, and aborts it if that has ended.
    pub(crate) async fn stands_in<O: Leased>(
        self,
        transaction: &mut Transaction,
        object: &Handle<O>,
    ) -> Result<bool, Error> {
        let stands = |view: &O| view.leases().get(self).is_some();
        let stands = transaction.read_without_pending(object, &self.key(), stands).await?;
        if !stands {
            transaction.abort(Error::Aborted(format!("a lease on {:?} has ended", object.name())));
        }
        Ok(stands)
    }
}
