//! The real runtime and objects on a simulated cluster, under its storms.
//!
//! [`explore`] runs the clients that a seed makes up, and checks what they were told. Every object
//! is seen as a table of small keys. Three seeds in four use an object that reports each `apply`,
//! which gives the checks the true order of updates. The fourth uses `milonga-objects`, and
//! `porcupine-rs` searches for an order. A [`Bug`] misuses the runtime on purpose, to show that the
//! checks can fail.

mod bug;
mod calls;
mod check;
pub(crate) mod clients;
mod feeds;
mod history;
mod milestone;
mod model;
mod process;
mod seeded;
mod session;
mod settling;
mod site;
mod survey;
mod table;
mod transactions;

pub use self::bug::Bug;
pub use self::check::Check;
pub use self::milestone::{Milestone, WriteKind};
pub use self::process::Process;
pub use self::seeded::{Failure, Report, explore};
pub use self::survey::{Survey, survey};
