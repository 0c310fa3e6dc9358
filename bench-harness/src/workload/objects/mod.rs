//! The benchmarks of replicated objects.
//!
//! Each client of a load is a runtime of its own, with its own connections and views.

pub mod churn;
mod items;
pub mod ledger;
pub mod lock;
pub mod open;
mod puts;
pub mod queue;
pub mod register;
pub(crate) mod reopen;
pub mod select;
mod tenancy;
pub mod tx;
pub(crate) mod znodes;

pub use self::items::KEY_SIZE;
pub use self::tenancy::Packing;
