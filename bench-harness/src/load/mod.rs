//! Making load: threads, each with a runtime of its own, that drive connections.
//!
//! A connection and all its callers share one thread, unless the load asks for the multi-threaded
//! runtime that most applications have.

mod caller;
mod cpu;
mod generator;
mod own_thread;
mod pacer;
mod stats;
mod summary;
mod worker;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::caller::{Caller, DueCall};
pub(crate) use self::cpu::{CpuCounters, all_ticks};
pub use self::cpu::{CpuUse, Limit};
pub(crate) use self::generator::Generator;
pub(crate) use self::own_thread::on_own_thread;
pub(crate) use self::stats::CallStats;
pub use self::summary::{CallStep, GeneratorSummary, Summary};
pub(crate) use self::worker::{LoadWorker, Task};
pub use self::worker::{Operation, Outcome};
use crate::{Error, Result, parse};

const MAX_CLIENTS: usize = 4096;
const MAX_IN_FLIGHT: usize = 65_536;
const MAX_IN_FLIGHT_IN_ALL: usize = 1 << 20;
pub(crate) const RATES: std::ops::RangeInclusive<f64> = 0.001..=1e9;

/// How the calls of an open loop are spaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    /// Evenly.
    #[default]
    Fixed,
    /// At random, as the calls of many independent users are.
    Poisson,
}

/// How hard a cluster is pushed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Load {
    /// Clients, each with its own connections.
    pub clients: usize,
    /// The most calls that each has in flight.
    pub in_flight: usize,
    /// The operations that each call counts for.
    #[serde(default = "one")]
    pub ops_per_call: u64,
    /// Operations a second, in all. With none, each call follows the end of another.
    pub rate: Option<f64>,
    /// How the calls of a rate are spaced.
    pub arrivals: Arrivals,
    /// The most threads that each generator deals its clients to.
    pub generator_threads: usize,
    /// Whether each of those runs its callers on a pool with a thread for each CPU.
    #[serde(default)]
    pub multi_threaded: bool,
}

fn one() -> u64 {
    1
}

impl Load {
    /// A closed loop, on one thread in each generator.
    pub const fn closed(clients: usize, in_flight: usize) -> Self {
        Self {
            clients,
            in_flight,
            ops_per_call: 1,
            rate: None,
            arrivals: Arrivals::Fixed,
            generator_threads: 1,
            multi_threaded: false,
        }
    }

    /// Checks that it can be made.
    pub fn validate(&self) -> Result<()> {
        let problem = if !(1..=MAX_CLIENTS).contains(&self.clients) {
            format!("there must be from 1 to {MAX_CLIENTS} clients")
        } else if !(1..=MAX_IN_FLIGHT).contains(&self.in_flight) {
            format!("a client must have from 1 to {MAX_IN_FLIGHT} calls in flight")
        } else if self.clients * self.in_flight > MAX_IN_FLIGHT_IN_ALL {
            format!("at most {MAX_IN_FLIGHT_IN_ALL} calls can be in flight in all")
        } else if !(1..=self.clients).contains(&self.generator_threads) {
            "there must be at least 1 generator thread, and no more than there are clients".into()
        } else if self.rate.is_some_and(|rate| !RATES.contains(&rate)) {
            format!("the rate must be from {} to {} a second", RATES.start(), RATES.end())
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }
}

/// How long a load runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::Args)]
pub struct Timing {
    /// How long to measure
    #[arg(long, default_value = "3s", value_parser = parse::positive_duration)]
    pub duration: Duration,
    /// How long the load runs first, uncounted
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse::duration)]
    pub warmup: Duration,
}
