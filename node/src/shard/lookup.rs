//! Where an offset is.

use milonga_protocol::wire::{Offset, Refusal};

use super::cache::{HeldIndexes, IndexCache};
use super::durable::Durable;
use crate::store::catalog::Catalog;
use crate::store::segment::{EntryLocation, SegmentId};

pub(super) enum Lookup {
    At(Durable<EntryLocation>),
    /// It is below the log's trim mark.
    Trimmed,
    /// It was written, and it has died and been freed.
    Dropped,
    /// It was never written.
    Unwritten,
    /// The shard lacks it and cannot say why: [`Refusal::InDoubt`] or [`Refusal::Corrupt`].
    Unsure(Refusal),
    /// A write of it is not yet durable.
    InFlight,
    /// This index must be loaded first.
    NeedsIndex(SegmentId),
}

/// Why the shard cannot call an offset that it lacks unwritten, if it cannot.
pub(super) fn unsure_of(catalog: &Catalog, offset: Offset) -> Option<Refusal> {
    if offset < catalog.doubt_below() {
        Some(Refusal::InDoubt)
    } else {
        (offset < catalog.lost_below).then_some(Refusal::Corrupt)
    }
}

/// Where the closed segments have an offset that was written.
pub(super) fn find(
    catalog: &Durable<Catalog>,
    cache: &mut IndexCache,
    held: &HeldIndexes,
    offset: Offset,
) -> Lookup {
    let next_holder = |tried: Option<_>| {
        let holders = catalog.holders_of(offset).map(|id| catalog.precedence(id));
        holders.filter(|holder| tried.is_none_or(|tried| *holder < tried)).max()
    };
    let (mut tried, mut verdict) = (None, Lookup::Dropped);
    while let Some(holder @ (_, segment)) = next_holder(tried) {
        let Some(index) = cache.get_or_held(held, segment) else {
            return Lookup::NeedsIndex(segment);
        };
        if let Some(location) = catalog.locate(segment, &index, offset) {
            return Lookup::At(location);
        }
        if index.partial {
            verdict = Lookup::Unsure(Refusal::Corrupt);
        }
        tried = Some(holder);
    }
    verdict
}
