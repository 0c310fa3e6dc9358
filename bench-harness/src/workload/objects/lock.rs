//! Taking locks, and letting go at once.
//!
//! A call is an acquire, and its release goes on in the background. With one lock and several
//! callers, the time between calls is a hand-over.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use milonga_objects::{LockError, Locks, Runtime};
use serde::{Deserialize, Serialize};

use super::tenancy::{Packing, Tenancy};
use crate::crew::{Job, Post};
use crate::load::{Operation, Outcome};
use crate::{Error, Load, Report, Result, Rig, Timing};

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard. Each client is a view of the one table.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// The locks, which are taken in turn. At least one.
    pub locks: usize,
}

/// What it found.
#[derive(Debug, Serialize)]
pub struct Details {
    /// The locks.
    pub locks: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Acquires {
    tenancy: Tenancy,
    locks: usize,
}

impl Job for Acquires {
    const NAME: &str = "lock";
    type Evidence = ();

    async fn work(self, post: &mut Post) -> Result<()> {
        let tokens = (0..self.locks).map(|_| AtomicU64::new(0)).collect();
        let calls = Arc::new(Calls { tokens, turn: AtomicUsize::new(0) });
        let drive = |lane| {
            let name = self.tenancy.name(0);
            let open = |runtime: Runtime| async move { Ok(runtime.open::<Locks>(&name).await?) };
            self.tenancy.clone().repeat(lane, calls.clone(), open)
        };
        post.serve(drive).await
    }
}

struct Calls {
    /// The last that this generator was given for each lock.
    tokens: Vec<AtomicU64>,
    turn: AtomicUsize,
}

impl Operation<Locks> for Calls {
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

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Details>> {
    let Plan { load, locks, .. } = *plan;
    let job = Acquires { tenancy: Tenancy::new(&rig.testbed, Packing::default()), locks };
    let measured = job.tenancy.leave(rig.measure(&load, &plan.timing, &job).await).await?;
    Ok(measured.interval.report("lock", Details { locks }, rig.testbed.setup(&load, None, 0)))
}
