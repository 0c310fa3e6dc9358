//! The entries that carry records.
//!
//! An entry is a format version, the little-endian `u64` origin of its writer, and records. A
//! record is a little-endian `u32` length and that many [bytes](super::bytes). A length of zero
//! starts padding, which runs to the entry's end.

use super::Body;
use crate::ids::{Origin, Ticket};

const FORMAT: u8 = 1;
const LENGTH: usize = size_of::<u32>();

impl Body<'_> {
    /// Adds its record to an entry.
    pub(crate) fn encode_into(&self, ticket: Option<Ticket>, entry: &mut Vec<u8>) {
        entry.extend_from_slice(&[0; LENGTH]);
        let start = entry.len();
        self.pack_record(ticket, entry);
        let length = (entry.len() - start) as u32;
        entry[start - LENGTH..start].copy_from_slice(&length.to_le_bytes());
    }
}

#[cfg(test)]
impl super::LogRecord<'_> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.body.encode_into(self.ticket, &mut bytes);
        assert!(bytes.len() <= self.body.size_bound());
        bytes
    }
}

/// An entry with no records yet.
pub(crate) fn begin_entry(origin: Origin, room: usize) -> Vec<u8> {
    let mut entry = Vec::with_capacity(1 + size_of::<Origin>() + room);
    entry.push(FORMAT);
    entry.extend_from_slice(&origin.to_le_bytes());
    entry
}

/// Adds a record that [`split_entry`] gave.
pub(crate) fn push_record(entry: &mut Vec<u8>, record: &[u8]) {
    entry.extend_from_slice(&(record.len() as u32).to_le_bytes());
    entry.extend_from_slice(record);
}

/// Brings an entry that is well short of `size` up to it.
pub(crate) fn pad_entry(entry: &mut Vec<u8>, size: usize) {
    if entry.len() + LENGTH <= size {
        entry.resize(size, 0);
    }
}

/// Whether that runtime made the entry.
pub(crate) fn is_from(entry: &[u8], origin: Origin) -> bool {
    entry.get(1..).is_some_and(|rest| rest.starts_with(&origin.to_le_bytes()))
}

/// The origin of an entry, and the bytes of each of its records.
pub(crate) fn split_entry(entry: &[u8]) -> Result<(Origin, Vec<&[u8]>), String> {
    let truncated = || "the entry is cut short".to_owned();
    let (&[format, origin @ ..], mut rest) =
        entry.split_first_chunk::<9>().ok_or_else(truncated)?;
    if format != FORMAT {
        return Err(format!("the entry has format {format}, and this build reads {FORMAT}"));
    }
    let mut records = Vec::new();
    while !rest.is_empty() && !rest.starts_with(&[0; LENGTH]) {
        let (length, body) = rest.split_first_chunk().ok_or_else(truncated)?;
        let record;
        (record, rest) =
            body.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(truncated)?;
        records.push(record);
    }
    Ok((Origin::from_le_bytes(origin), records))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Position;
    use crate::record::{CommitVerdict, LogRecord};

    #[test]
    fn padding_hides_no_record_and_adds_none() {
        let verdict = CommitVerdict { commit: Position::default(), object: None, holds: true };
        let record = LogRecord { ticket: None, body: Body::Verdict(verdict) }.encode();
        let bare = [begin_entry(7, 0), record.clone(), record].concat();
        for (size, expected) in [(0, bare.len()), (bare.len() + 3, bare.len()), (4096, 4096)] {
            let mut padded = bare.clone();
            pad_entry(&mut padded, size);
            assert_eq!(padded.len(), expected);
            assert_eq!(split_entry(&padded), split_entry(&bare));
        }
    }
}
