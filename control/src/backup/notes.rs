//! What a backup says of streams besides their marks: their names, and which are forgotten.
//!
//! An earlier backup, or the start of a long one, has the entries of streams that were trimmed
//! later. If units have since forgotten those marks, only the absence of the entries shows it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut};
use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{Offset, StreamId, StreamRange};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct StreamNotes {
    /// The highest mark that a unit has forgotten.
    pub(super) forgotten: Offset,
    /// Below this, a stream that can be forgotten has no live entry before its offset in `firsts`,
    /// and none at all if it is not there.
    pub(super) counted_below: Offset,
    pub(super) firsts: BTreeMap<StreamId, Offset>,
    pub(super) names: BTreeSet<String>,
}

impl StreamNotes {
    /// Those of a log whose units have forgotten marks up to an offset.
    pub(super) async fn read(routes: &Routes, forgotten: Offset) -> Result<Self, CallError> {
        let names = routes.names(StreamRange::new(..)).await?.into_values().collect();
        let (mut notes, range) =
            (Self { forgotten, names, ..Self::default() }, Offset(0)..forgotten);
        if range.is_empty() {
            return Ok(notes);
        }
        // An entry can still land in a gap, and the count would not have it.
        let gaps = Vec::from_iter(routes.counters(&range).map(|unit| unit.gaps(range.clone())));
        let gaps = try_join_all(gaps).await?;
        let first_gaps = gaps.iter().map(|page| page.offsets().next().unwrap_or(page.end));
        let below = first_gaps.fold(forgotten, Offset::min);
        let census = routes.census(StreamRange::new(..)).await?;
        if !census.is_damaged {
            let firsts = census.streams.into_iter().map(|(id, usage)| (id, usage.first));
            notes.firsts = firsts.filter(|(_, first)| *first < below).collect();
            notes.counted_below = below;
        }
        Ok(notes)
    }

    /// An offset below which a stream has no live entry.
    pub(super) fn mark_of(&self, stream: StreamId) -> Offset {
        match stream.is_forgettable() {
            true => self.firsts.get(&stream).copied().unwrap_or(self.counted_below),
            false => Offset(0),
        }
    }

    /// Keeps all that either says.
    pub(super) fn merge(&mut self, other: Self) {
        let below = self.counted_below.max(other.counted_below);
        let streams = self.firsts.keys().chain(other.firsts.keys());
        let firsts = streams.map(|id| (*id, self.mark_of(*id).max(other.mark_of(*id))));
        let firsts = firsts.filter(|(_, first)| *first < below).collect();
        (self.firsts, self.counted_below) = (firsts, below);
        self.forgotten = self.forgotten.max(other.forgotten);
        self.names.extend(other.names);
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for number in [self.forgotten.0, self.counted_below.0, self.firsts.len() as u64] {
            bytes.put_u64_le(number);
        }
        for (stream, first) in &self.firsts {
            bytes.put_slice(&stream.to_bytes());
            bytes.put_u64_le(first.0);
        }
        for name in &self.names {
            if let Ok(len) = u8::try_from(name.len()) {
                bytes.put_u8(len);
                bytes.put_slice(name.as_bytes());
            }
        }
        bytes
    }

    /// None if they are malformed.
    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let forgotten =
            Some(Offset(bytes.try_get_u64_le().ok()?)).filter(|it| *it < Offset::END)?;
        let counted_below =
            Some(Offset(bytes.try_get_u64_le().ok()?)).filter(|it| *it <= forgotten)?;
        let mut notes = Self { forgotten, counted_below, ..Self::default() };
        for _ in 0..bytes.try_get_u64_le().ok()? {
            let stream = StreamId::from_bytes(bytes.try_get_u128().ok()?.to_be_bytes());
            let first =
                Some(Offset(bytes.try_get_u64_le().ok()?)).filter(|it| *it < counted_below)?;
            notes.firsts.insert(stream, first);
        }
        while let Some((len, rest)) = bytes.split_first() {
            let name;
            (name, bytes) = rest.split_at_checked((*len).into())?;
            notes.names.insert(str::from_utf8(name).ok()?.into());
        }
        Some(notes)
    }
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::object_streams::records;

    use super::*;

    #[test]
    fn merged_notes_drop_what_either_does_and_nothing_of_objects() {
        let [kept, trimmed, gone, late, new] = ["a", "b", "c", "d", "e"].map(StreamId::named);
        let notes = |below, firsts: &[(StreamId, u64)]| StreamNotes {
            forgotten: Offset(below),
            counted_below: Offset(below),
            firsts: firsts.iter().map(|(id, first)| (*id, Offset(*first))).collect(),
            names: BTreeSet::new(),
        };
        let older = notes(10, &[(kept, 1), (trimmed, 2), (gone, 3)]);
        let newer = notes(20, &[(kept, 1), (trimmed, 7), (late, 15)]);
        for (mut merged, other) in [(older.clone(), newer.clone()), (newer, older)] {
            merged.merge(other);
            let streams = [kept, trimmed, gone, late, new, records(1), StreamId::NONE];
            assert_eq!(streams.map(|id| merged.mark_of(id).0), [1, 7, 20, 15, 20, 0, 0]);
        }
    }
}
