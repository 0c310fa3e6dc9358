//! Taking locks, and letting go at once.
//!
//! A call is an acquire, and its release goes on in the background. With one lock and several
//! callers, the time between calls is a hand-over.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use bytesize::GIB;
use clap::Arg;
use milonga_objects::{LockError, Locks, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::scope::{ObjectScope, Packing};
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Agent, Driver, GeneratorJob, JobKind};
use crate::load::{Operation, Outcome};
use crate::words::counted;
use crate::{BenchReport, Error, Load, Result, Timing};

#[derive(clap::Args)]
pub(crate) struct LockWorkload {
    /// Locks, which are taken in turn; 1 with several --clients measures hand-overs
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    locks: u32,
}

impl SteadyWorkload for LockWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<Acquires>()];

    fn describe_in_flight(flag: Arg) -> Arg {
        flag.help("Calls that each client has in flight [default: 1]")
    }

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        Ok((flags.load(1, 1)?, GIB))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let scope = ObjectScope::new(&driver.testbed, Packing::default());
        let job = Acquires { scope, locks: self.locks as usize };
        let interval = job.scope.measure(driver, load, timing, &job).await?.interval;

        let mut report = BenchReport::new("lock", &driver.testbed, interval, None, 0);
        report.add_fields(json!({ "locks": self.locks }));
        report
            .add_throughput("acquires", Some(format!("of {}", counted(self.locks.into(), "lock"))));
        report.add_line("verified", "each token, against the last of its lock");
        Ok(report)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Acquires {
    scope: ObjectScope,
    locks: usize,
}

impl GeneratorJob for Acquires {
    const NAME: &str = "lock";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let tokens = (0..self.locks).map(|_| AtomicU64::new(0)).collect();
        let calls = Arc::new(Acquirer { tokens, turn: AtomicUsize::new(0) });
        let drive = |worker| {
            let name = self.scope.name(0);
            let open = |runtime: Runtime| async move { Ok(runtime.open::<Locks>(&name).await?) };
            self.scope.clone().repeat(worker, calls.clone(), open)
        };
        agent.serve(drive).await
    }
}

struct Acquirer {
    /// The last that this generator was given for each lock.
    tokens: Vec<AtomicU64>,
    turn: AtomicUsize,
}

impl Operation<Locks> for Acquirer {
    async fn perform(&self, locks: &Locks) -> Result<Outcome> {
        let lock = self.turn.fetch_add(1, SeqCst) % self.tokens.len();
        match locks.acquire(&*lock.to_string()).await {
            Ok(guard) if self.tokens[lock].swap(guard.token(), SeqCst) < guard.token() => {
                Ok(Outcome::Acknowledged)
            }
            Ok(_) => Err(Error::Violation(format!("the token of lock {lock} did not rise"))),
            Err(LockError::Runtime(error)) => Ok(Outcome::failure(error)),
            Err(error) => Ok(Outcome::Failed(error.to_string())),
        }
    }
}
