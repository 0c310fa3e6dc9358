//! Locks, a queue and a namespace's sessions on a simulated cluster, under its storms.
//!
//! [`explore`] runs the clients that a seed makes up. Each takes leases, and records for how long
//! it was told that it could count on them. All clients share one true clock, so the checks can
//! compare those times. A [`Bug`] misuses the objects on purpose, to show that the checks can fail.

mod bug;
mod check;
mod client;
mod history;
mod locks;
mod queue;
mod seeded;
mod sessions;

pub use self::bug::Bug;
pub use self::check::Check;
pub use self::history::{Kind, Milestone};
pub use self::seeded::{Failure, Report, Survey, explore, survey};
