//! Ordering the commits of one entry so that few abort each other.
//!
//! None of them has been acknowledged, so any order is right. Those whose writes the fewest others
//! read go first. Records that read nothing cannot abort, so they go last, and keep their order.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::ids::ObjectId;
use crate::keys::PackedKeys;
use crate::record::{self, Body, Commit, LogRecord};

/// A collision, or a range taken for its first key, only makes the order a worse one.
fn hashes(object: ObjectId, keys: PackedKeys<'_>) -> impl Iterator<Item = u64> {
    keys.map(move |span| FixedState::default().hash_one((object.slot, span.first())))
}

/// Sorts the records of an entry that this runtime has made, and gives each one's new index.
pub(super) fn reads_first(entry: &mut Vec<u8>) -> Vec<u32> {
    let (origin, records) = record::split_entry(entry).expect("the entry was made here");
    let commit = |record| match LogRecord::decode(record).ok()?.body {
        Body::Commit(commit) if !commit.reads.is_empty() => Some(commit),
        _ => None,
    };
    let commits = Vec::from_iter(records.iter().copied().map(commit));
    let mut readers = HashMap::<u64, u32>::default();
    for read in commits.iter().flatten().flat_map(|commit| &commit.reads) {
        hashes(read.object, read.keys).for_each(|key| *readers.entry(key).or_default() += 1);
    }
    let harm = |commit: Commit<'_>| {
        let written = commit.writes.iter().flat_map(|write| hashes(write.object, write.keys));
        written.filter_map(|key| readers.get(&key)).map(|count| u64::from(*count)).sum()
    };
    let harms = commits.into_iter().map(|commit| commit.map_or(u64::MAX, harm));
    let mut sorted = Vec::from_iter(harms.zip(records.into_iter().enumerate()));
    sorted.sort_by_key(|(harm, _)| *harm);

    let (mut new, mut moved_to) = (record::begin_entry(origin, entry.len()), vec![0; sorted.len()]);
    for ((_, (old, record)), index) in sorted.into_iter().zip(0..) {
        record::push_record(&mut new, record);
        moved_to[old] = index;
    }
    *entry = new;
    moved_to
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Encoded, ObjectRead, Version};
    use crate::{Class, Keys};

    fn record(reads: Option<&str>, writes: &str) -> Vec<u8> {
        let (object, reads) = (ObjectId::DIRECTORY, reads.map(Keys::one));
        let (version, class) = (Version::default(), Class::Adds);
        let update = Encoded { keys: Keys::one(writes), version, class, bytes: vec![1] };
        let mut commit = Commit::of(update.write(object));
        commit.reads.extend(reads.iter().map(|it| ObjectRead {
            object,
            remote: false,
            keys: it.packed(),
        }));
        LogRecord { ticket: None, body: Body::Commit(commit) }.encode()
    }

    #[test]
    fn readers_go_before_writers_and_plain_updates_keep_their_order() {
        let records = [
            record(None, "hot"),
            record(Some("a"), "hot"),
            record(None, "z"),
            record(Some("hot"), "b"),
            record(Some("hot"), "c"),
        ];
        let entry_of = |order: &[usize]| {
            let records = order.iter().flat_map(|at| &records[*at]);
            Vec::from_iter(record::begin_entry(7, 0).iter().chain(records).copied())
        };
        let mut entry = entry_of(&[0, 1, 2, 3, 4]);
        assert_eq!(reads_first(&mut entry), [3, 2, 4, 0, 1]);
        assert_eq!(entry, entry_of(&[3, 4, 1, 0, 2]));
    }
}
