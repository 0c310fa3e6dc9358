//! Settling the offsets that read-only clients wait for.

use std::time::Duration;

use milonga_protocol::transport::{CallError, ChainClient, Found, Routes};
use milonga_protocol::wire::{Offset, Refusal, Wait};
use tokio::time::sleep;

use super::run_all;

/// How long each call for fill requests waits.
const WATCH: Duration = Duration::from_secs(20);
/// What a writer is given, whatever the reader says it has waited. So a reader cannot starve them.
const GRACE: Duration = Duration::from_millis(100);

/// Runs until the epoch ends.
pub(crate) async fn serve(routes: &Routes) -> Result<(), CallError> {
    let Some(sequencer) = &routes.sequencer else { return Ok(()) };
    loop {
        let mut offsets = sequencer.fill_requests(WATCH.into()).await?;
        if offsets.is_empty() {
            continue;
        }
        let (tail, _) =
            sequencer.tail(routes.layout.epoch_id(), None, Offset(0), Wait::NONE).await?;
        offsets.retain(|offset| *offset < tail);
        sleep(GRACE).await;
        let settles = offsets.into_iter().filter_map(|at| Some(settle(routes.chain(at)?, at)));
        run_all(settles.collect()).await?;
    }
}

async fn settle(chain: &ChainClient, offset: Offset) -> Result<(), CallError> {
    let settled = match chain.last().verify(offset).await {
        Ok(Found::Entry(_) | Found::Trimmed) => return Ok(()),
        Ok(Found::Unwritten) => chain.fill(offset).await,
        Err(error) if error.is(&Refusal::Corrupt) => chain.repair(offset).await,
        Err(error) => Err(error),
    };
    match settled {
        // The reader finds that out for itself.
        Err(error) if error.is(&Refusal::Corrupt) => Ok(()),
        settled => settled.map(drop),
    }
}
