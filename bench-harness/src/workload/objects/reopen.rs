//! The time that a client host takes to build a new view of a map, over and over.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::items::Table;
use super::puts::{Ending, FILLING, Puts, require_all};
use super::tenancy::{Packing, Tenancy};
use crate::crew::{Job, Post};
use crate::load::{Lane, Operation, Outcome};
use crate::{Error, Load, Result, Rig, Summary, Timing};

#[derive(Serialize, Deserialize)]
pub(crate) struct Reopenings {
    tenancy: Tenancy,
    keys: u64,
}

impl Job for Reopenings {
    const NAME: &str = "reopen";
    type Evidence = ();

    async fn work(self, post: &mut Post) -> Result<()> {
        let job = Arc::new(self);
        post.serve(|lane: Lane| lane.repeat_through(Arc::new(()), job.clone())).await
    }
}

impl Operation<()> for Reopenings {
    async fn perform(&self, (): &()) -> Result<Outcome> {
        let runtime = self.tenancy.runtime().await?;
        let map: Table = runtime.open_existing(&self.tenancy.name(0)).await?;
        match map.len().await? as u64 {
            found if found == self.keys => Ok(Outcome::Acknowledged),
            found => Err(Error::Violation(format!("a map has {found} of its {} keys", self.keys))),
        }
    }
}

/// Makes `updates` writes, of `size` bytes, to a map of at most `keys`. Each call then opens it.
pub(crate) async fn run(
    rig: &Rig,
    (keys, updates, size): (u64, u64, usize),
    packing: Packing,
    timing: &Timing,
) -> Result<Summary> {
    let (tenancy, puts) = (Tenancy::new(&rig.testbed, packing), Puts::new(keys, size, 0..updates)?);
    let measured = async {
        require_all(&puts.write(&rig.testbed, (&tenancy, 0), &FILLING, Ending::Closed).await?.0)?;
        let job = Reopenings { tenancy: tenancy.clone(), keys: keys.min(updates) };
        rig.measure(&Load::closed(1, 1), timing, &job).await
    };
    Ok(tenancy.leave(measured.await).await?.interval.summary)
}
