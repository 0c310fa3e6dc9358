//! Settling the offsets that read-only clients wait for.

use std::ops::Range;
use std::time::Duration;

use milonga_protocol::transport::{CallError, ChainClient, Routes};
use milonga_protocol::wire::{Offset, Refusal, Share, Wait};
use tokio::time::sleep;

use super::{offsets_in, run_all};

/// How long each call for fill requests waits.
const WATCH: Duration = Duration::from_secs(20);
/// What a writer is given, whatever the reader says it has waited. So a reader cannot starve them.
const GRACE: Duration = Duration::from_millis(100);
/// The offsets of one request that are checked for damage, so that none has the whole log read.
const MAX_VERIFIED: usize = 64;

/// Runs until the epoch ends.
pub(crate) async fn serve(routes: &Routes) -> Result<(), CallError> {
    let Some(sequencer) = &routes.sequencer else { return Ok(()) };
    loop {
        let ranges = sequencer.fill_requests(WATCH.into()).await?;
        if ranges.is_empty() {
            continue;
        }
        let (tail, _) =
            sequencer.tail(routes.layout.epoch_id(), None, Offset(0), Wait::NONE).await?;
        sleep(GRACE).await;
        let mut settles = Vec::new();
        for (share, chain) in routes.shares() {
            let granted = ranges.iter().filter_map(|it| share.clip(&(it.start..it.end.min(tail))));
            settles.extend(granted.map(|range| settle(share.clone(), chain, range)));
        }
        run_all(settles).await?;
    }
}

/// A reader asks for offsets that a unit lacks, and for one whose copy it has found damaged.
async fn settle(
    share: Share<'_>,
    chain: &ChainClient,
    range: Range<Offset>,
) -> Result<(), CallError> {
    if despite_loss(chain.fill_holes(&share, range.clone()).await)? > 0 {
        return Ok(());
    }
    for offset in offsets_in(&share, range).take(MAX_VERIFIED) {
        match chain.last().verify(offset).await {
            Err(error) if error.is(&Refusal::Corrupt) => {
                despite_loss(chain.repair(offset).await)?;
            }
            found => _ = found?,
        }
    }
    Ok(())
}

/// The reader finds out for itself that no copy is intact.
fn despite_loss<T: Default>(result: Result<T, CallError>) -> Result<T, CallError> {
    match result {
        Err(error) if error.is(&Refusal::Corrupt) => Ok(T::default()),
        result => result,
    }
}
