//! A log that fills up and is emptied again, with its keepers, under storms.
//!
//! The rule is that from every state that ordinary use can reach, letting go of data brings writes
//! back, and nothing else is lost. [`explore`] fills a log by the mix of [`Use`]s that a seed makes
//! up, and then lets go of a part. Scripts are made of the same [`Tenant`]s. A [`Bug`] breaks the
//! servers on purpose, to show that the checks can fail.

mod bug;
mod hold;
mod leases;
mod model;
mod seeded;
mod setting;
mod store;
mod tenant;

pub use self::bug::Bug;
pub use self::hold::Hold;
pub use self::leases::Leases;
pub use self::seeded::{Check, Failure, Milestone, Report, Survey, explore, survey};
pub use self::setting::{cramped, start, writes_come_back};
pub use self::tenant::{Tenant, Use};

/// Why a call failed, where the only answer is to try again or to say so.
type Failed = Box<dyn std::error::Error>;
