//! The types of object that belong to the log itself, as its streams' retention does.
//!
//! No user has made such an object, so [`Runtime::list`](crate::Runtime::list) leaves it out, and a
//! trim of the log checkpoints it as it does the directory. The types are collected from the whole
//! program when it is linked.

/// Adds a [`Registration`] to the program, from outside any function.
pub use inventory::submit as register;

use crate::view::ViewType;
use crate::{Object, ObjectInfo};

/// One such type, to [`register!`].
#[derive(Debug)]
pub struct Registration(ViewType);

inventory::collect!(Registration);

impl Registration {
    /// That of `O`.
    pub const fn of<O: Object>() -> Self {
        Self(ViewType::of::<O>())
    }
}

/// The type that is registered for objects of this kind.
pub(crate) fn find(kind: &str) -> Option<ViewType> {
    inventory::iter::<Registration>().map(|it| it.0).find(|it| it.kind == kind)
}

impl ObjectInfo {
    /// Whether it [belongs to the log itself](self).
    pub fn is_internal(&self) -> bool {
        find(&self.kind).is_some()
    }
}
