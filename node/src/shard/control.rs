//! Trims, and the steps of reconciling: which are allowed, and how each changes the catalog.

use std::ops::Range;
use std::sync::Arc;

use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Layout, MemberState, Offset, Refusal, UnitId};

use super::storage::ShardStorage;
use crate::store::catalog::CatalogChange;

pub(super) fn mark(below: Offset) -> Result<Offset, Refusal> {
    match below < Offset::END {
        true => Ok(below),
        false => Err(Refusal::invalid("the offset is past the end of the log")),
    }
}

/// The unit takes no writes there in this epoch, and a restore makes none in the epoch of its
/// discard. So one that arrives late or twice undoes nothing.
pub(super) fn discard(
    storage: &ShardStorage,
    ranges: Vec<Range<Offset>>,
) -> Result<CatalogChange, Refusal> {
    let may_discard = |layout: &Arc<Layout>| {
        let mut held = layout.shares().filter(|share| share.chain.is_held_by(storage.unit()));
        is_evicted(storage.unit(), layout)
            || layout.is_restoring()
            || (ranges.iter().all(|range| range.end <= layout.base)
                && held.all(|share| ranges.iter().all(|range| share.clip(range).is_none())))
    };
    if ranges.len() > PAGE {
        Err(Refusal::invalid("the discard has too many ranges"))
    } else if !storage.catalog.layout.as_ref().is_some_and(may_discard) {
        Err(Refusal::invalid("a unit discards no entries of its chains"))
    } else {
        Ok(CatalogChange::Discarded(ranges))
    }
}

/// The copies must be in a closed segment first. If a crash lost one from the open segment, the
/// cover would pass it off as trimmed.
pub(super) fn cover(
    storage: &ShardStorage,
    range: Range<Offset>,
) -> Result<CatalogChange, Refusal> {
    if storage.catalog.layout.as_ref().is_none_or(|layout| range.end > layout.base) {
        return Err(Refusal::invalid("only offsets below the base can be covered"));
    }
    Ok(CatalogChange::Covered(range))
}

pub(super) fn is_evicted(unit: UnitId, layout: &Layout) -> bool {
    layout.member(unit).is_some_and(|it| it.state != MemberState::Current)
}
