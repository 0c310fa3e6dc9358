//! A journal's record of format 1, in which layouts and the catalog lack some fields.

use std::ops::Range;

use milonga_protocol::wire::{
    Address, ClusterId, Doubt, Epoch, Extent, Halt, Member, Merge, Offset, PartLimits, Sequencer,
    StreamId, Timestamp, UnitId, WriteOff, pack,
};
use rangemap::RangeSet;
use serde::de::DeserializeOwned;

use crate::store::catalog::{Catalog, CatalogChange};
use crate::store::segment::SegmentId;

/// The fields of a layout, which today's begins with.
type LayoutFields = (
    (u16, ClusterId, UnitId, Epoch, String, Offset),
    (Option<Sequencer>, Vec<Address>, usize, usize, Option<Halt>),
    (Vec<Member>, Vec<Extent>, Vec<WriteOff>, u32),
);

/// The fields of a catalog between its layout and its streams.
type CatalogFields = (Epoch, Doubt, Offset, Offset, Offset, RangeSet<Offset>);

/// A stream's id, and the fields that today's begins with.
type StreamFields = (StreamId, Offset, [Vec<Range<SegmentId>>; 2]);

/// The number of [`CatalogChange::Installed`].
const INSTALLED: u8 = 8;

/// A record's bytes, which are upgraded from the start to the end.
struct Upgrade {
    bytes: Vec<u8>,
    at: usize,
}

impl Upgrade {
    fn pass<T: DeserializeOwned>(&mut self) -> Option<T> {
        let (value, rest) = postcard::take_from_bytes(self.bytes.get(self.at..)?).ok()?;
        self.at = self.bytes.len() - rest.len();
        Some(value)
    }

    fn insert(&mut self, fields: &impl serde::Serialize) {
        let rest = self.bytes.split_off(self.at);
        pack(fields, &mut self.bytes);
        self.at = self.bytes.len();
        self.bytes.extend(rest);
    }

    fn layout(&mut self) -> Option<()> {
        self.pass::<LayoutFields>()?;
        self.insert(&(Timestamp(0), PartLimits::default(), None::<Merge>, None::<u64>));
        Some(())
    }

    /// They are many, so they are replaced at once.
    fn streams(&mut self) -> Option<()> {
        let (start, streams) = (self.at, self.pass::<Vec<StreamFields>>()?);
        self.bytes.drain(start..self.at);
        self.at = start;
        self.insert(&Vec::from_iter(streams.into_iter().map(|it| (it, Offset(0), None::<&str>))));
        Some(())
    }
}

/// The same snapshot and changes, in today's bytes.
pub(crate) fn upgrade(record: &[u8]) -> Option<Vec<u8>> {
    let mut record = Upgrade { bytes: record.to_vec(), at: 0 };
    let has_snapshot = record.pass::<bool>()?;
    if has_snapshot {
        let (start, has_layout) = (record.at, record.pass::<bool>()?);
        if has_layout {
            record.layout()?;
        }
        record.insert(&(Timestamp(0), Offset(0)));
        record.pass::<CatalogFields>()?;
        record.streams()?;
        record.at = start;
        record.pass::<Catalog>()?;
    }
    for _ in 0..record.pass::<usize>()? {
        if record.bytes.get(record.at) == Some(&INSTALLED) {
            record.at += 1;
            record.layout()?;
        } else {
            record.pass::<CatalogChange>()?;
        }
    }
    Some(record.bytes)
}
