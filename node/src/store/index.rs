//! The index of a closed segment. It is stored as a zero, and then a table.

use std::ops::Range;
use std::sync::OnceLock;

use milonga_protocol::wire::{Offset, StreamId, Stretch, TableReader, TableWriter, Timestamp};
use milonga_server::reactor::BLOCK;
use rangemap::RangeSet;

use super::format_1;
use super::record::EntryRecord;
use super::stretches::StretchList;

/// No index of format 1 starts with this.
const TAG: u8 = 0;

#[derive(Clone, Default)]
pub(crate) struct SegmentIndex {
    /// In order of offset.
    list: StretchList,
    /// The numbers of its links, by stream and then by offset. A read of one entry needs none.
    members: OnceLock<Vec<u32>>,
    /// The entries that it was made with, forgotten ones included.
    len: usize,
    /// Whether the segment is of format 1, and so its index must be too.
    pub(crate) is_format_1: bool,
    /// Whether it was pieced together after damage, and lacks some of the segment's entries.
    pub(crate) partial: bool,
}

impl SegmentIndex {
    /// `list` is in order of offset.
    pub(crate) fn new(list: StretchList) -> Self {
        Self { len: list.entries(), list, ..Self::default() }
    }

    /// The most whole blocks that [`SegmentIndex::encode`] can give, as bytes, for stretches of
    /// this [length](Stretch::table_len) in all.
    pub(crate) fn max_len(table_len: usize) -> usize {
        (size_of_val(&TAG) + table_len).next_multiple_of(BLOCK)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        if self.is_format_1 {
            return format_1::index::encode(&self.list);
        }
        let mut table = TableWriter::default();
        self.list.iter().for_each(|stretch| table.push(&stretch));
        [&[TAG], table.as_bytes()].concat()
    }

    /// The index that is all of `bytes`, if it is well formed and every body ends by `frames_end`.
    pub(crate) fn decode(bytes: &[u8], frames_end: u32) -> Option<Self> {
        let converted = match bytes.first()? {
            &TAG => None,
            _ => Some(format_1::index::to_table(bytes)?),
        };
        let mut table = TableReader::new(converted.as_deref().unwrap_or(&bytes[1..]));
        let list = StretchList::from_iter(table.by_ref());
        (table.is_done() && list.iter().all(|stretch| stretch.bytes().end <= frames_end))
            .then(|| Self { is_format_1: converted.is_some(), ..Self::new(list) })
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.list.bytes() + self.list.links().len() * size_of::<u32>()
    }

    /// The entries that it was made with, forgotten ones included.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, offset: Offset) -> Option<EntryRecord> {
        let mut found = self.list.clipped(0..self.list.len(), offset..offset.next());
        EntryRecord::each_of(found.next()?).next()
    }

    /// In order of offset.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Stretch<'_>> {
        self.list.iter()
    }

    /// The time of its latest entry.
    pub(crate) fn latest(&self) -> Timestamp {
        self.iter().filter_map(|stretch| stretch.header.form.time()).max().unwrap_or_default()
    }

    fn stream_of(&self, link: u32) -> StreamId {
        StreamId::from_bytes(self.list.links()[link as usize])
    }

    fn members(&self) -> &[u32] {
        self.members.get_or_init(|| {
            let mut members = Vec::from_iter(0..self.list.links().len() as u32);
            members.sort_by_key(|link| u128::from_be_bytes(self.list.links()[*link as usize]));
            members
        })
    }

    /// The last link of each stream, in order of stream.
    fn last_links(&self) -> impl Iterator<Item = u32> {
        let streams = self.members().chunk_by(|a, b| self.stream_of(*a) == self.stream_of(*b));
        streams.filter_map(|links| links.last().copied())
    }

    pub(crate) fn stream_ids(&self) -> impl Iterator<Item = StreamId> {
        self.last_links().map(|link| self.stream_of(link))
    }

    /// Each stream, with its last offset here.
    pub(crate) fn streams(&self) -> impl Iterator<Item = (StreamId, Offset)> {
        self.last_links().map(|last| {
            let end = self.list.get(self.list.owner_of(last)).end();
            (self.stream_of(last), Offset(end.0 - 1))
        })
    }

    /// The entries in `range`, of one stream or of all, in order of offset.
    pub(crate) fn stretches(
        &self,
        range: Range<Offset>,
        stream: Option<StreamId>,
    ) -> Box<dyn Iterator<Item = Stretch<'_>> + '_> {
        let all = 0..self.list.len();
        let Some(stream) = stream else { return Box::new(self.list.clipped(all, range)) };
        let (members, from) =
            (self.members(), (stream, self.list.first_to_reach(all, range.start)));
        let key = |link: &u32| (self.stream_of(*link), self.list.owner_of(*link));
        let links = members[members.partition_point(|link| key(link) < from)..].iter().map(key);
        let stretches = links.take_while(move |it| it.0 == stream).map(|it| self.list.get(it.1));
        let end = range.end;
        let stretches = stretches.take_while(move |it| it.first < end);
        Box::new(stretches.filter_map(move |it| it.clip(&range)))
    }

    /// The same, less the entries in `void`.
    pub(crate) fn without(self, void: &RangeSet<Offset>) -> Self {
        if void.is_empty() {
            return self;
        }
        let all = Offset(0)..Offset::END;
        let list = void.gaps(&all).flat_map(|kept| self.stretches(kept, None)).collect();
        Self { list, members: OnceLock::new(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::{Epoch, Form, PartHeader, Stamp, row};

    use super::*;

    fn index(position: u32, len: u32, entries: usize) -> SegmentIndex {
        let header = PartHeader::apart(Stamp::Data(Epoch(1)), Form::Bare);
        let rows = vec![row(len, 0); entries];
        SegmentIndex::new(StretchList::from_iter([Stretch::new(
            header,
            Offset(5),
            &[],
            position,
            &rows,
        )]))
    }

    #[test]
    fn an_index_whose_entry_reaches_past_its_frames_is_damaged() {
        for is_format_1 in [false, true] {
            let decodes = |position, len| {
                let encoded = SegmentIndex { is_format_1, ..index(position, len, 1) }.encode();
                SegmentIndex::decode(&encoded, 8192).is_some()
            };
            assert!(decodes(4096, 4096) && decodes(8192, 0));
            assert!(
                !decodes(4096, 4097) && !decodes(0, (1 << 30) - 1) && !decodes(u32::MAX - 1, 1)
            );
        }
    }

    #[test]
    fn an_entry_of_a_stretch_takes_8_bytes_of_memory() {
        assert_eq!(index(0, 0, 2000).bytes() - index(0, 0, 1000).bytes(), 1000 * 8);
    }

    /// Entries that came one at a time, on one stream.
    fn lone(headers: &[PartHeader]) -> SegmentIndex {
        let rows = [row(100, 0)];
        let stretch = |(at, header): (u32, &PartHeader)| {
            Stretch::new(*header, Offset(at.into()), &[[7; 16]], at * 4096, &rows)
        };
        SegmentIndex::new((0..).zip(headers).map(stretch).collect())
    }

    fn timed(epoch: u64, time: u64) -> PartHeader {
        PartHeader::apart(Stamp::Data(Epoch(epoch)), Form::Timed(Timestamp(time)))
    }

    #[test]
    fn an_entry_that_came_alone_takes_56_bytes_of_memory() {
        let headers = Vec::from_iter((0..2000).map(|second| timed(1, second * 1_000_000)));
        assert_eq!(lone(&headers).bytes() - lone(&headers[..1000]).bytes(), 1000 * 56);
    }

    #[test]
    fn each_entry_keeps_its_header_however_little_that_differs_from_the_last() {
        let times = [0, 9, 8, 8 + u64::from(u32::MAX), 9 + u64::from(u32::MAX), 3, u64::MAX];
        let mut headers = Vec::from(times.map(|time| timed(1, time)));
        let whole = PartHeader { whole: Some((Offset(9), 2)), ..timed(2, 6) };
        let bare = PartHeader::apart(Stamp::Data(Epoch(2)), Form::Bare);
        headers.extend([timed(1, 4), timed(2, 5), whole, timed(2, 0), bare, timed(2, 1)]);
        assert_eq!(Vec::from_iter(lone(&headers).iter().map(|it| it.header)), headers);
    }
}
