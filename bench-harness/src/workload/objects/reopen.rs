//! The time that a client host takes to build a new view of a map, over and over.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::items::{Table, check_length};
use super::puts::Puts;
use super::scope::{ObjectScope, Packing};
use crate::distributed::{Agent, Driver, GeneratorJob};
use crate::load::{LoadWorker, Operation, Outcome};
use crate::{Load, Result, Summary, Timing};

#[derive(Serialize, Deserialize)]
pub(crate) struct Reopenings {
    scope: ObjectScope,
    keys: u64,
}

impl GeneratorJob for Reopenings {
    const NAME: &str = "reopen";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let job = Arc::new(self);
        agent.serve(|worker: LoadWorker| worker.repeat_through(Arc::new(()), job.clone())).await
    }
}

impl Operation<()> for Reopenings {
    async fn perform(&self, (): &()) -> Result<Outcome> {
        let runtime = self.scope.runtime().await?;
        let map: Table = runtime.open_existing(&self.scope.name(0)).await?;
        check_length(&map, self.keys).await.map(|()| Outcome::Acknowledged)
    }
}

/// Makes `updates` writes, of `size` bytes, to a map of at most `keys`. Each call then opens it.
pub(crate) async fn run(
    driver: &Driver,
    (keys, updates, size): (u64, u64, usize),
    packing: Packing,
    timing: Timing,
) -> Result<Summary> {
    let (scope, puts) =
        (ObjectScope::new(&driver.testbed, packing), Puts::new(keys, size, 0..updates)?);
    let measured = async {
        puts.fill(&driver.testbed, (&scope, 0)).await?;
        let job = Reopenings { scope: scope.clone(), keys: keys.min(updates) };
        driver.measure(Load::closed(1, 1), timing, &job).await
    };
    Ok(scope.leave(measured.await).await?.interval.summary)
}
