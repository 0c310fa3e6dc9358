//! Entries as they travel: a table, and their bodies end to end.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::wire::limits::MAX_PART_TABLE;
use crate::wire::{
    Checksummer, Entry, Offset, PartHeader, PartLimits, Stamp, Stretch, TableReader, TableWriter,
    row,
};

/// Entries in rising order. One that came from a socket is safe to use, but may be malformed.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// See [`TableWriter`].
    #[serde(with = "serde_bytes")]
    pub table: Vec<u8>,
    /// Travels after the message, so that decoding does not copy it.
    #[serde(skip)]
    pub body: Bytes,
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.stretches().map(|it| (it.offsets(), it.header.stamp))).finish()
    }
}

impl Batch {
    /// One entry.
    pub fn of(offset: Offset, entry: &Entry) -> Self {
        let mut table = TableWriter::default();
        table.begin(PartHeader::apart(entry.stamp, entry.form), offset, &entry.streams, 0);
        table.extend([(entry.body.len(), entry.checksum)].into_iter());
        Self { table: table.finish(), body: entry.body.clone() }
    }

    /// Junk for each of a few offsets.
    pub fn junk(offsets: Range<Offset>) -> Self {
        let (mut table, header) = (TableWriter::default(), PartHeader::JUNK);
        let checksummer = Checksummer::new(header.stamp, header.form, &[]);
        let junk = |number| (0, checksummer.sum(offsets.start.plus(number), &[]));
        table.begin(header, offsets.start, &[], 0);
        table.extend((0..offsets.end.since(offsets.start)).map(junk));
        Self { table: table.finish(), body: Bytes::new() }
    }

    /// Its stretches.
    pub fn stretches(&self) -> TableReader<'_> {
        TableReader::new(&self.table)
    }

    /// The bodies of one of its stretches; none if it is malformed.
    pub fn bodies(&self, stretch: &Stretch) -> &[u8] {
        let Range { start, end } = stretch.bytes();
        self.body.get(start as usize..end as usize).unwrap_or_default()
    }

    /// Each entry by itself, if it is well formed.
    pub fn entries(&self) -> impl Iterator<Item = (Offset, Entry)> {
        self.stretches().flat_map(move |stretch| {
            let (PartHeader { stamp, form, .. }, bodies) = (stretch.header, self.bodies(&stretch));
            (stretch.first.0..).zip(stretch.rows()).map(move |(offset, (body, checksum))| {
                let body = self.body.slice_ref(bodies.get(body).unwrap_or_default());
                let streams = stretch.streams.to_vec();
                (Offset(offset), Entry { stamp, form, streams, checksum, body })
            })
        })
    }

    /// From its first offset to one past its last, if it has entries.
    pub fn offsets(&self) -> Option<Range<Offset>> {
        self.stretches().map(|it| it.offsets()).reduce(|first, last| first.start..last.end)
    }

    /// The stamp of its first entry.
    pub fn stamp(&self) -> Option<Stamp> {
        self.stretches().next().map(|first| first.header.stamp)
    }

    /// Whether its table is whole, and accounts for each byte of its body, in order.
    pub fn is_well_formed(&self) -> bool {
        self.is_well_formed_and(|_| true)
    }

    /// The same, and whether each stretch `passes`, in one reading of the table.
    #[inline]
    pub fn is_well_formed_and(&self, mut passes: impl FnMut(&Stretch) -> bool) -> bool {
        let mut stretches = self.stretches();
        let follow = |end, it: Stretch| (it.position == end && passes(&it)).then(|| it.bytes().end);
        stretches.try_fold(0, follow).is_some_and(|end| end as usize == self.body.len())
            && stretches.is_done()
    }

    /// Its stretches, up to the first whose bodies are missing or out of place.
    fn sound_stretches(&self) -> impl Iterator<Item = Stretch<'_>> {
        let mut end = 0;
        self.stretches().take_while(move |it| {
            it.position == std::mem::replace(&mut end, it.bytes().end)
                && end as usize <= self.body.len()
        })
    }

    /// The offsets of the entries that are not intact.
    pub fn damaged(&self) -> impl Iterator<Item = Offset> {
        self.stretches().flat_map(|stretch| stretch.damaged(self.bodies(&stretch)))
    }

    /// Of each stretch, the entries in the rising ranges that are `wanted`, which may also change
    /// its header. Their bodies are copied only if they do not lie end to end.
    #[must_use]
    pub fn select<I>(&self, mut wanted: impl FnMut(&mut Stretch) -> I) -> Self
    where
        I: IntoIterator<Item = Range<Offset>>,
    {
        let (mut table, mut bodies, mut len) =
            (TableWriter::default(), Vec::<Range<usize>>::new(), 0);
        for mut stretch in self.sound_stretches() {
            for piece in wanted(&mut stretch).into_iter().filter_map(|range| stretch.clip(&range)) {
                let Range { start, end } = piece.bytes();
                table.push(&piece.at(len));
                len += end - start;
                match bodies.last_mut() {
                    Some(last) if last.end == start as usize => last.end = end as usize,
                    _ => bodies.push(start as usize..end as usize),
                }
            }
        }
        let body = match &bodies[..] {
            [only] => self.body.slice(only.clone()),
            _ => Vec::from_iter(bodies.into_iter().map(|range| &self.body[range])).concat().into(),
        };
        Self { table: table.finish(), body }
    }

    /// Those of its entries whose offsets are `wanted`.
    #[must_use]
    pub fn filter(&self, mut wanted: impl FnMut(Offset) -> bool) -> Self {
        self.select(|stretch| {
            let offsets = (stretch.first.0..stretch.end().0).map(Offset);
            Vec::from_iter(offsets.filter(|at| wanted(*at)).map(|at| at..at.next()))
        })
    }

    /// The entries in `range` of several batches. Where two have an offset, either's is kept.
    pub fn merge<'a>(batches: impl IntoIterator<Item = &'a Self>, range: Range<Offset>) -> Self {
        let all = batches.into_iter().flat_map(|it| it.sound_stretches().map(move |one| (one, it)));
        let mut stretches = Vec::from_iter(all);
        if let [(_, batch), ..] = stretches[..]
            && stretches.iter().all(|(_, other)| std::ptr::eq(batch, *other))
        {
            return batch.select(|_| Some(range.clone()));
        }
        stretches.sort_by_key(|(stretch, _)| stretch.first);
        let mut merged = BatchBuilder::default();
        for (stretch, batch) in stretches {
            if let Some(kept) = stretch.clip(&(merged.end().max(range.start)..range.end)) {
                merged.push(&kept, batch.bodies(&kept));
            }
        }
        merged.finish()
    }

    /// Its entries in `range`, as batches that a unit takes: each has one stamp, and keeps to
    /// `limits`. Entries that were appended together stay so. No body is copied.
    pub fn writes(&self, range: &Range<Offset>, limits: PartLimits) -> Vec<Self> {
        let (mut writes, mut open) = (Vec::new(), None::<OpenWrite>);
        for stretch in self.sound_stretches().filter_map(|stretch| stretch.clip(range)) {
            let mut rest = Some(stretch);
            while let Some(stretch) = rest {
                let write = open.get_or_insert_with(|| OpenWrite::at(&stretch, limits));
                match write.take(&stretch, limits) {
                    Some(end) => rest = stretch.clip(&(end..Offset::END)),
                    None => writes.extend(open.take().map(|write| write.finish(self))),
                }
            }
        }
        writes.extend(open.map(|write| write.finish(self)));
        writes
    }
}

/// One of [`Batch::writes`], while it takes entries.
struct OpenWrite {
    header: PartHeader,
    /// The offsets that it may have.
    bounds: Range<Offset>,
    table: TableWriter,
    table_len: usize,
    /// In the batch that it is cut from.
    body: Range<u32>,
}

impl OpenWrite {
    fn at(first: &Stretch, limits: PartLimits) -> Self {
        let (bounds, body) = (limits.part_from(first.first), first.position..first.position);
        Self { header: first.header, bounds, table: TableWriter::default(), table_len: 0, body }
    }

    /// Takes what it can from the start of a stretch, and says where that ends.
    fn take(&mut self, stretch: &Stretch, limits: PartLimits) -> Option<Offset> {
        let (ours, theirs) = (self.header, stretch.header);
        if (ours.stamp, ours.whole) != (theirs.stamp, theirs.whole) {
            return None;
        }
        let stretch = stretch.clip(&self.bounds)?;
        let room = (limits.bytes as usize).saturating_sub(self.table_len + self.body.len());
        let taken = match stretch.prefix(room, MAX_PART_TABLE.saturating_sub(self.table_len)) {
            _ if ours.whole.is_some() => stretch,
            None if self.table_len == 0 => stretch.clip(&(stretch.first..stretch.first.next()))?,
            prefix => prefix?,
        };
        self.table.push(&taken.at(self.body.len() as u32));
        self.table_len += taken.table_len();
        self.body.end = taken.bytes().end;
        Some(taken.end())
    }

    fn finish(self, source: &Batch) -> Batch {
        let body = source.body.slice(self.body.start as usize..self.body.end as usize);
        Batch { table: self.table.finish(), body }
    }
}

/// Makes a batch of copies of entries, which must come in rising order.
#[derive(Default)]
pub struct BatchBuilder {
    table: TableWriter,
    body: Vec<u8>,
}

impl BatchBuilder {
    /// Adds a stretch, whose bodies are these.
    pub fn push(&mut self, stretch: &Stretch, bodies: &[u8]) {
        self.table.push(&stretch.at(self.body.len() as u32));
        self.body.extend_from_slice(bodies);
    }

    /// Adds one entry.
    pub fn push_entry(&mut self, offset: Offset, entry: &Entry) {
        let header = PartHeader::apart(entry.stamp, entry.form);
        let rows = [row(entry.body.len() as u32, entry.checksum)];
        self.push(&Stretch::new(header, offset, &entry.streams, 0, &rows), &entry.body);
    }

    /// Whether a stretch would become part of the last one.
    pub fn goes_on_with(&self, stretch: &Stretch) -> bool {
        self.table.goes_on_with(&stretch.at(self.body.len() as u32))
    }

    /// The offset that follows its last entry.
    pub fn end(&self) -> Offset {
        self.table.end()
    }

    /// The bytes of its table and its bodies.
    pub fn size(&self) -> usize {
        self.table.as_bytes().len() + self.body.len()
    }

    /// The batch.
    pub fn finish(self) -> Batch {
        Batch { table: self.table.finish(), body: self.body.into() }
    }
}
