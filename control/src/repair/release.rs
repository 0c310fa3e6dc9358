//! Freeing the copies that a unit was left with when their chains were spread again.

use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{Refusal, UnitId, UnitOp};

use crate::Offsets;
use crate::plan::unneeded_ranges;

/// Has a unit drop what it holds of the ranges that do without it. Mostly it holds nothing there.
pub(crate) async fn release(routes: &Routes, id: UnitId) -> Result<(), CallError> {
    let unit = routes.unit(id);
    for range in unneeded_ranges(&routes.layout, id) {
        let (mut rest, mut holds_some) = (range.clone(), false);
        while !holds_some && !rest.is_empty() {
            (holds_some, rest.start) = match unit.list(rest.clone(), None).await {
                Err(error) if error.is(&Refusal::Corrupt) => (true, rest.end),
                page => page.map(|page| (!page.entries.is_empty(), page.end))?,
            };
        }
        if holds_some {
            tracing::info!(unit = %id, "dropping a needless copy of offsets {}", Offsets(range.clone()));
            unit.perform(UnitOp::Discard(vec![range])).await?;
        }
    }
    Ok(())
}
