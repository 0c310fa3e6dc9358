//! What a reader gives.

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
use milonga_protocol::wire::{Batch, Offset, Stamp, StreamId};

use crate::slot::keep;

/// An entry, as a [`Reader`](crate::Reader) gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Where it is in the log.
    pub offset: Offset,
    /// What was appended.
    pub payload: Bytes,
    /// When it was given its offset, to the microsecond, by the cluster's clock. It is never before
    /// that of an earlier entry. Entries that were stored in format 1 have none.
    pub time: Option<SystemTime>,
}

/// The data in `range` of some verified batches, of one stream or of all, in order of offset. No
/// two batches have the same offset.
pub(super) fn entries_in(
    batches: &[Batch],
    range: Range<Offset>,
    stream: Option<StreamId>,
) -> Vec<Entry> {
    let all = batches.iter().flat_map(|batch| batch.stretches().map(move |it| (it, batch)));
    let wanted = all.filter(|(it, _)| {
        it.header.stamp != Stamp::Junk
            && stream.is_none_or(|id| it.streams.contains(&id.to_bytes()))
    });
    let mut stretches =
        Vec::from_iter(wanted.filter_map(|(it, batch)| Some((it.clip(&range)?, batch))));
    stretches.sort_by_key(|(stretch, _)| stretch.first);
    let mut entries = Vec::with_capacity(stretches.iter().map(|(it, _)| it.count()).sum());
    for (stretch, batch) in stretches {
        let (form, bodies) = (stretch.header.form, batch.bodies(&stretch));
        let time = form.time().map(SystemTime::from);
        entries.extend((stretch.first.0..).zip(stretch.rows()).map(|(offset, (body, _))| {
            let payload = keep(&batch.body, form.payload(&bodies[body]));
            Entry { offset: Offset(offset), payload, time }
        }));
    }
    entries
}
