//! Deleting an object that has leases.
//!
//! A holder that is cut off does not hear of the deletion, and a new object of the same name knows
//! nothing of that holder. So the commit that deletes the object also gives its name to an empty
//! placeholder, which stays until every lease that stood then has run out. Any process can wait
//! for that, since the deleted object keeps its history meanwhile.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::core::Core;
use crate::directory::{Change, Directory, Stage, Tenant};
use crate::playback::View;
use crate::replica::Role;
use crate::{Error, Object, delete};

/// The kind of a placeholder.
pub(crate) const PLACEHOLDER: &str = "(being deleted)";

/// Declares that objects of a type grant leases, given the longest time to live among those that
/// stand in a view. When a program that has this declaration deletes one, no other object gets its
/// name until that time has passed.
///
/// ```
/// # use std::time::Duration;
/// # #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
/// # struct Seat { lent_for: Option<Duration> }
/// # impl milonga_runtime::Object for Seat {
/// #     const KIND: &str = "seat";
/// #     type Update = ();
/// #     type Output = ();
/// #     fn apply(&mut self, (): (), _: milonga_runtime::Place) {}
/// # }
/// milonga_runtime::grants_leases!(Seat, |seat| seat.lent_for.unwrap_or_default());
/// ```
#[macro_export]
macro_rules! grants_leases {
    ($object:ty, $longest:expr) => {
        impl $crate::lender::Lender for $object {
            const LONGEST_LEASE: fn(&Self) -> ::std::time::Duration = $longest;
        }
        $crate::lender::submit!($crate::lender::Registration::of::<$object>());
    };
}

pub use inventory::submit;

/// What [`grants_leases`] implements.
pub trait Lender: Object {
    /// The longest that a holder can count on a lease that stands in this view.
    const LONGEST_LEASE: fn(&Self) -> Duration;
}

/// A [`Lender`] without its type. A deletion is given only a name, in a runtime that may never have
/// opened such an object, so these are collected from the whole program when it is linked.
#[derive(Debug)]
pub struct Registration {
    kind: &'static str,
    role: fn() -> Role,
    longest_lease: fn(&dyn View) -> Option<Duration>,
}

inventory::collect!(Registration);

impl Registration {
    /// That of `O`.
    pub const fn of<O: Lender>() -> Self {
        Self {
            kind: O::KIND,
            role: Role::host::<O>,
            longest_lease: |view| Some((O::LONGEST_LEASE)(&view.typed::<O>()?.object)),
        }
    }

    fn find(kind: &str) -> Option<&'static Self> {
        inventory::iter::<Self>().find(|lender| lender.kind == kind)
    }
}

/// Zero for an object that grants none.
pub(crate) fn longest_lease(view: &dyn View) -> Duration {
    let mut lenders = inventory::iter::<Registration>();
    lenders.find_map(|lender| (lender.longest_lease)(view)).unwrap_or_default()
}

/// Whether a deleted object's history may still be needed, to know how long its leases last. That
/// goes by the directory alone, so that a program which does not know its kind spares it too.
pub(crate) fn is_awaited(directory: &Directory, deleted: &Tenant) -> bool {
    let is_successor = |it: &Tenant| {
        it.name == deleted.name && it.kind != PLACEHOLDER && it.id.born > deleted.id.born
    };
    deleted.stage == Stage::Dying
        && deleted.kind != PLACEHOLDER
        && directory.named(&deleted.name).is_some_and(|tenant| tenant.kind == PLACEHOLDER)
        && !directory.tenants().any(is_successor)
}

/// Ends an object, and frees its name once that is safe. Says whether this call did.
pub(crate) async fn retire(core: &Arc<Core>, tenant: Tenant) -> Result<bool, Error> {
    let Tenant { id, name, kind, .. } = tenant;
    if kind == PLACEHOLDER {
        return free_name(core, &name).await.map(|()| true);
    } else if Registration::find(&kind).is_none() {
        return delete::retire(core, id).await;
    }
    let reserve = Change::Create { name: name.clone(), kind: PLACEHOLDER.into(), first: false };
    let (offset, successor) = delete::retire_and(core, id, Some(reserve)).await?;
    free_name(core, &name).await.map_err(|error| error.unknown())?;
    Ok(successor.is_some_and(|it| it.kind == PLACEHOLDER && it.id.born == offset))
}

/// If a placeholder has the name, waits out the leases that it stands for, and removes it.
pub(crate) async fn free_name(core: &Arc<Core>, name: &str) -> Result<(), Error> {
    let find = |directory: &Directory| {
        let placeholder = directory.named(name).filter(|tenant| tenant.kind == PLACEHOLDER)?;
        let deleted = directory.tenants().filter(|it| it.name == name && is_awaited(directory, it));
        Some((placeholder.id, Vec::from_iter(deleted.cloned())))
    };
    let Some((placeholder, deleted)) = core.look_up(find).await? else { return Ok(()) };
    for tenant in &deleted {
        let longest = longest_at_deletion(core, tenant).await?;
        if !longest.is_zero() {
            tracing::warn!(
                "{name:?} was deleted in use; waiting {longest:?} for its leases to end"
            );
            core.closing.run_until_cancelled(sleep(longest)).await.ok_or(Error::Closed)?;
        }
    }
    delete::retire(core, placeholder).await.map(drop)
}

async fn longest_at_deletion(core: &Arc<Core>, tenant: &Tenant) -> Result<Duration, Error> {
    let Some(lender) = Registration::find(&tenant.kind) else { return Ok(Duration::ZERO) };
    let host = core.replica(tenant.id, &tenant.name, (lender.role)());
    match host.sync().await.and_then(|()| host.inspect(|playback| playback.longest_lease)) {
        // Another process has waited already.
        Err(Error::Deleted(_)) => Ok(Duration::ZERO),
        // Deletion is the remedy for an object that cannot be played, so it must go ahead.
        Err(Error::Lost(_) | Error::Decode(_) | Error::Panicked(_)) => Ok(Duration::ZERO),
        longest => longest,
    }
}
