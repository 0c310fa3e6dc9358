//! Getting the final word on an offset that has been granted.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::{CallError, Found, Routes};
use milonga_protocol::wire::{Entry, Offset, Refusal, Wait};
use tokio::time::{Instant, sleep_until};

use crate::context::CallContext;
use crate::{Error, Slot, tail};

/// What an offset holds for good, or none if it is trimmed. Its writer has until `fill_at`.
pub(crate) async fn settle(
    routes: &Routes,
    offset: Offset,
    fill_at: Instant,
) -> Result<Option<Entry>, CallError> {
    let Some(chain) = routes.chain(offset) else { return Ok(None) };
    // Below the base no writer can arrive, so there is nobody to wait for.
    let mut wait = match offset < routes.layout.base {
        true => Wait::NONE,
        false => fill_at.saturating_duration_since(Instant::now()).into(),
    };
    loop {
        match chain.read(offset, wait).await? {
            Found::Entry(entry) => return Ok(Some(entry)),
            Found::Trimmed => return Ok(None),
            Found::Unwritten if wait != Wait::NONE && Instant::now() < fill_at => {
                // The node had too many waiting, and answered early.
                sleep_until(fill_at).await;
                wait = Wait::NONE;
            }
            Found::Unwritten => {
                return match chain.fill(offset).await {
                    // Below the base a head takes no data, so a hole there is junk, written or not.
                    Err(full) if full.is(&Refusal::Full) && offset < routes.layout.base => {
                        match chain.head().read(offset, Wait::NONE).await? {
                            Found::Unwritten => Ok(Some(Entry::junk(offset))),
                            _ => Err(full),
                        }
                    }
                    filled => filled,
                };
            }
        }
    }
}

/// Settles an offset below the tail at once.
pub(crate) fn fill(context: &CallContext, offset: Offset) -> BoxFuture<'_, Result<Slot, Error>> {
    let check = |routes: Arc<Routes>| async move { tail::check(&routes).await };
    let fill = move |routes: Arc<Routes>| async move {
        let Some(chain) = routes.chain(offset) else { return Ok(None) };
        Ok(chain.fill(offset).await?)
    };
    async move {
        let tail = context.retries(Duration::ZERO).repeat(check).await?;
        if offset >= tail {
            return Err(Error::BeyondTail { offset, tail });
        }
        match context.retries(Duration::ZERO).repeat(fill).await {
            Ok(entry) => Ok(Slot::settled(entry)),
            Err(error @ Error::Unavailable(_)) => Err(error.unknown_at(offset)),
            Err(error) => Err(error),
        }
    }
    .boxed()
}

/// Settles the offset before `below`. No later base can then be lower than `below`, so no entry
/// that is appended afterwards can land beneath it.
pub(crate) fn pin(context: &CallContext, below: Offset) -> BoxFuture<'_, Result<(), Error>> {
    let wait = context.hole_timeout;
    let pin = move |routes: Arc<Routes>| async move {
        let tail = tail::check(&routes).await?;
        if below > tail {
            return Err(Error::BeyondTail { offset: below, tail }.into());
        }
        let last = below.0.checked_sub(1).map(Offset).filter(|last| *last >= routes.layout.base);
        let Some(last) = last else { return Ok(()) };
        match settle(&routes, last, Instant::now() + wait).await {
            // A damaged entry is settled too, and trimming is the way to be rid of it.
            Err(error) if !error.is(&Refusal::Corrupt) => Err(error.into()),
            _ => Ok(()),
        }
    };
    context.retries(wait).repeat(pin).boxed()
}
