//! Stretches in memory, each at its number: 8 bytes an entry, 28 a stretch, 16 for each of a
//! stretch's streams, and 56 a part. Parts of one entry share those 56, since only their times
//! differ.

use std::ops::Range;

use milonga_protocol::wire::{Form, Offset, PartHeader, Row, Stretch, Timestamp, row};

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Stored {
    first: Offset,
    position: u32,
    header: u32,
    /// How much later its time is than that header's.
    delay: u32,
    /// Each starts where that of the stretch before ends.
    rows_end: u32,
    links_end: u32,
}

#[inline]
fn delayed(mut header: PartHeader, delay: u32) -> PartHeader {
    if let Form::Timed(Timestamp(time)) = &mut header.form {
        *time += u64::from(delay);
    }
    header
}

/// The delay that makes one header the other, if any does.
fn delay_between(first: PartHeader, second: PartHeader) -> Option<u32> {
    let [from, to] = [first, second].map(|header| header.form.time().unwrap_or_default().0);
    u32::try_from(to.checked_sub(from)?).ok().filter(|delay| delayed(first, *delay) == second)
}

#[derive(Clone, Default)]
pub(crate) struct StretchList {
    stretches: Vec<Stored>,
    headers: Vec<PartHeader>,
    rows: Vec<Row>,
    /// The streams of each stretch in turn.
    links: Vec<[u8; 16]>,
}

impl<'a> FromIterator<Stretch<'a>> for StretchList {
    fn from_iter<I: IntoIterator<Item = Stretch<'a>>>(stretches: I) -> Self {
        let mut list = Self::default();
        stretches.into_iter().for_each(|stretch| list.push(&stretch));
        list.stretches.shrink_to_fit();
        list.headers.shrink_to_fit();
        list.rows.shrink_to_fit();
        list.links.shrink_to_fit();
        list
    }
}

impl StretchList {
    pub(crate) fn push(&mut self, stretch: &Stretch) {
        let delay = self.headers.last().and_then(|last| delay_between(*last, stretch.header));
        if delay.is_none() {
            self.headers.push(stretch.header);
        }
        self.rows.extend(stretch.rows().map(|(body, checksum)| row(body.end as u32, checksum)));
        self.links.extend_from_slice(stretch.streams);
        self.stretches.push(Stored {
            first: stretch.first,
            position: stretch.position,
            header: self.headers.len() as u32 - 1,
            delay: delay.unwrap_or(0),
            rows_end: self.rows.len() as u32,
            links_end: self.links.len() as u32,
        });
    }

    pub(crate) fn len(&self) -> u32 {
        self.stretches.len() as u32
    }

    pub(crate) fn entries(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn get(&self, number: u32) -> Stretch<'_> {
        let before = number.checked_sub(1).map(|before| self.stretches[before as usize]);
        let (rows, links) = before.map_or((0, 0), |it| (it.rows_end, it.links_end));
        let it = self.stretches[number as usize];
        let streams = &self.links[links as usize..it.links_end as usize];
        let rows = &self.rows[rows as usize..it.rows_end as usize];
        let header = delayed(self.headers[it.header as usize], it.delay);
        Stretch::new(header, it.first, streams, it.position, rows)
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Stretch<'_>> {
        (0..self.len()).map(|number| self.get(number))
    }

    /// The parts in `range` of some stretches whose offsets rise.
    pub(crate) fn clipped(
        &self,
        numbers: Range<u32>,
        range: Range<Offset>,
    ) -> impl Iterator<Item = Stretch<'_>> {
        let (from, end) = (self.first_to_reach(numbers.clone(), range.start), range.end);
        let stretches = (from..numbers.end).map(|number| self.get(number));
        stretches.take_while(move |it| it.first < end).filter_map(move |it| it.clip(&range))
    }

    /// The first of some stretches whose offsets rise that may have `offset` or a later one.
    pub(crate) fn first_to_reach(&self, numbers: Range<u32>, offset: Offset) -> u32 {
        let rising = &self.stretches[numbers.start as usize..numbers.end as usize];
        let starts_by = |&Stored { first, .. }: &Stored| first <= offset;
        numbers.start + rising.partition_point(starts_by).saturating_sub(1) as u32
    }

    /// The streams of each stretch in turn.
    pub(crate) fn links(&self) -> &[[u8; 16]] {
        &self.links
    }

    /// The stretch that one of those is of.
    pub(crate) fn owner_of(&self, link: u32) -> u32 {
        self.stretches.partition_point(|it| it.links_end <= link) as u32
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        let Self { stretches, headers, rows, links } = self;
        size_of_val(&**stretches)
            + size_of_val(&**headers)
            + size_of_val(&**rows)
            + links.len() * 16
    }
}
