//! The benchmarks of replicated objects.
//!
//! Each client of a load is a runtime of its own, with its own connections and views.

pub(crate) mod churn;
mod flags;
mod items;
pub(crate) mod ledger;
pub(crate) mod lock;
pub(crate) mod open;
pub(crate) mod put;
mod puts;
pub(crate) mod queue;
pub(crate) mod reclaim;
pub(crate) mod register;
pub(crate) mod reopen;
mod scope;
pub(crate) mod select;
pub(crate) mod tx;
pub(crate) mod znodes;

pub(crate) use self::flags::{PackingFlags, ValueFlags};
pub(crate) use self::scope::Packing;
