//! Getting the final word on an offset that has been granted.

use milonga_protocol::transport::{CallError, Found, View};
use milonga_protocol::wire::{Entry, Offset, Refusal, Wait};
use tokio::time::{Instant, sleep_until};

/// What an offset holds for good, or none if it is trimmed. Its writer has until `fill_at`.
pub(crate) async fn settle(
    view: &View,
    offset: Offset,
    fill_at: Instant,
) -> Result<Option<Entry>, CallError> {
    let Some(chain) = view.chain(offset) else { return Ok(None) };
    // Below the base no writer can arrive, so there is nobody to wait for.
    let mut wait = match offset < view.layout.base {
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
                    Err(full) if full.is(&Refusal::Full) && offset < view.layout.base => {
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
