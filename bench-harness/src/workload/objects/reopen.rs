//! The time that a client host takes to build a new view of a map, over and over.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::items::{Table, check_length};
use super::puts::Puts;
use super::tenancy::{Packing, Tenancy};
use crate::distributed::{Agent, Job, Rig};
use crate::load::{Lane, Operation, Outcome};
use crate::{Load, Result, Summary, Timing};

#[derive(Serialize, Deserialize)]
pub(crate) struct Reopenings {
    tenancy: Tenancy,
    keys: u64,
}

impl Job for Reopenings {
    const NAME: &str = "reopen";
    type Output = ();

    async fn work(self, agent: &mut Agent) -> Result<()> {
        let job = Arc::new(self);
        agent.serve(|lane: Lane| lane.repeat_through(Arc::new(()), job.clone())).await
    }
}

impl Operation<()> for Reopenings {
    async fn perform(&self, (): &()) -> Result<Outcome> {
        let runtime = self.tenancy.runtime().await?;
        let map: Table = runtime.open_existing(&self.tenancy.name(0)).await?;
        check_length(&map, self.keys).await.map(|()| Outcome::Acknowledged)
    }
}

/// Makes `updates` writes, of `size` bytes, to a map of at most `keys`. Each call then opens it.
pub(crate) async fn run(
    rig: &Rig,
    (keys, updates, size): (u64, u64, usize),
    packing: Packing,
    timing: Timing,
) -> Result<Summary> {
    let (tenancy, puts) = (Tenancy::new(&rig.testbed, packing), Puts::new(keys, size, 0..updates)?);
    let measured = async {
        puts.fill(&rig.testbed, (&tenancy, 0)).await?;
        let job = Reopenings { tenancy: tenancy.clone(), keys: keys.min(updates) };
        rig.measure(Load::closed(1, 1), timing, &job).await
    };
    Ok(tenancy.leave(measured.await).await?.interval.summary)
}
