//! The types of object that [`grants_leases!`](crate::grants_leases) has declared.
//!
//! A deletion is given only a name, in a runtime that may never have opened such an object. So
//! these types are collected from the whole program when it is linked.

use std::time::Duration;

/// Adds a [`Registration`] to the program, from outside any function.
pub use inventory::submit as register;

use crate::Object;
use crate::view::{DynView, ViewType};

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
        impl $crate::lease_registry::GrantsLeases for $object {
            const LONGEST_LEASE: fn(&Self) -> ::std::time::Duration = $longest;
        }
        $crate::lease_registry::register!($crate::lease_registry::Registration::of::<$object>());
    };
}

/// An object that grants leases. It counts only with a [`Registration`].
pub trait GrantsLeases: Object {
    /// The longest that a holder can count on a lease that stands in this view.
    const LONGEST_LEASE: fn(&Self) -> Duration;
}

/// One type that [grants leases](GrantsLeases), to [`register!`].
#[derive(Debug)]
pub struct Registration {
    view_type: ViewType,
    longest_lease: fn(&dyn DynView) -> Option<Duration>,
}

inventory::collect!(Registration);

impl Registration {
    /// That of `O`.
    pub const fn of<O: GrantsLeases>() -> Self {
        Self {
            view_type: ViewType::of::<O>(),
            longest_lease: |view| Some((O::LONGEST_LEASE)(&view.downcast::<O>()?.object)),
        }
    }
}

/// The type that is registered for objects of this kind.
pub(crate) fn find(kind: &str) -> Option<ViewType> {
    inventory::iter::<Registration>().map(|it| it.view_type).find(|it| it.kind == kind)
}

/// Zero for an object that grants none.
pub(crate) fn longest_lease(view: &dyn DynView) -> Duration {
    inventory::iter::<Registration>().find_map(|it| (it.longest_lease)(view)).unwrap_or_default()
}
