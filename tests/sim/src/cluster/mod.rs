//! A whole cluster under one seed: the real nodes, sequencers, controllers and clients, on
//! `turmoil`.
//!
//! A [`Simulation`] runs a script, which holds a [`Cluster`] and makes calls and faults. Every call
//! goes into a history, which is checked against the log's guarantees when the script ends.
//! [`explore`] runs the script that a seed makes up. A [`Bug`] breaks the servers on purpose, to
//! show that the checks can fail.
//!
//! Set `MILONGA_SIM_LOG` to `info` to see the faults and the servers' logs, or to `debug` to see
//! every call and message too.

mod audit;
mod bug;
mod check;
mod coverage;
mod faults;
mod handle;
mod health;
mod history;
mod program;
pub(crate) mod seed;
pub(crate) mod seeded;
mod shape;
mod simulation;
mod user;
mod world;

use std::time::Duration;

pub use self::bug::{Bug, Tampering};
pub use self::check::Check;
pub use self::coverage::{Coverage, Milestone};
pub use self::faults::Damage;
pub use self::handle::Cluster;
pub use self::history::Content;
pub use self::program::Program;
pub use self::seeded::{Survey, explore, survey};
pub use self::shape::{NodeShape, Shape};
pub use self::simulation::{Failure, Report, Simulation};
pub use self::user::{User, UserProducer, UserReader, stream};
pub(crate) use self::world::YEAR;
pub use self::world::{DriveBay, Fate, Machine, SimStore, WrongClock};

/// How far every machine runs before the next one does, and so about what a message takes. A run
/// costs CPU by the tick, so the cluster is a slow one: what matters is the ratio of its timers.
pub const TICK: Duration = Duration::from_millis(5);

/// The suspicion timeout of every simulated cluster.
pub const SUSPICION: Duration = Duration::from_millis(300);
