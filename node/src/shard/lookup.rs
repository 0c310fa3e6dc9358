//! Where an offset is.

use std::sync::Arc;

use milonga_protocol::wire::{Offset, Refusal};

use super::cache::Cache;
use super::{Job, Shard};
use crate::store::catalog::Catalog;
use crate::store::frame::Record;
use crate::store::index::Index;
use crate::store::segment::SegmentId;

/// A durable entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) segment: SegmentId,
    pub(super) zone: u32,
    pub(super) record: Record,
}

pub(super) enum Lookup {
    At(Location),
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

impl Shard {
    /// A new offset is known to be unwritten without any index.
    pub(super) fn lookup(&mut self, job: &Job, offset: Offset) -> Lookup {
        if offset < self.catalog.trimmed {
            return Lookup::Trimmed;
        }
        if self.intake.has(offset) {
            return Lookup::InFlight;
        }
        if let Some((place, index)) = self.writer.index()
            && let Some(record) = index.get(offset)
        {
            return Lookup::At(Location { segment: place.id, zone: place.zone, record });
        }
        if !self.catalog.written.contains(&offset) {
            return self.unsure_of(offset).map_or(Lookup::Unwritten, Lookup::Unsure);
        }
        find(&self.catalog, &mut self.cache, &job.indexes, offset)
    }

    /// Why the shard cannot call an offset that it lacks unwritten, if it cannot.
    pub(super) fn unsure_of(&self, offset: Offset) -> Option<Refusal> {
        if offset < self.catalog.doubt_below() {
            Some(Refusal::InDoubt)
        } else {
            (offset < self.catalog.lost_below).then_some(Refusal::Corrupt)
        }
    }
}

/// Where the closed segments have an offset that was written.
pub(super) fn find(
    catalog: &Catalog,
    cache: &mut Cache,
    held: &[(SegmentId, Arc<Index>)],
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
        if let Some(record) = index.get(offset) {
            let zone = catalog.segments[&segment].place.zone;
            return Lookup::At(Location { segment, zone, record });
        }
        if index.partial {
            verdict = Lookup::Unsure(Refusal::Corrupt);
        }
        tried = Some(holder);
    }
    verdict
}
