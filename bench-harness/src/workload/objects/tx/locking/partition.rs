//! The keys that one client owns, with their versions and locks.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// What a transaction asks of a key's owner. Nothing waits for a lock, so nothing deadlocks.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Ask {
    /// Refused if the key is locked for writing, or no longer has the version that was read.
    LockRead { key: u64, version: u64 },
    /// Refused if the key is locked at all, or was written by a later transaction.
    LockWrite { key: u64, timestamp: u64 },
    /// Writes a key that is locked for writing, and unlocks it.
    Commit { key: u64, timestamp: u64, value: Bytes },
    /// Gives up one lock of either kind.
    Unlock { key: u64 },
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Lock {
    #[default]
    Free,
    Readers(u32),
    Writer,
}

#[derive(Default)]
struct Item {
    /// The timestamp of its last write, or zero.
    version: u64,
    value: Bytes,
    lock: Lock,
}

#[derive(Default)]
struct PartitionState {
    by_key: HashMap<u64, Item>,
    applied: u64,
}

#[derive(Default)]
pub(super) struct Partition(Mutex<PartitionState>);

impl Partition {
    fn items(&self) -> MutexGuard<'_, PartitionState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A key's version and value. It takes no lock.
    pub(super) fn read(&self, key: u64) -> (u64, Bytes) {
        self.items()
            .by_key
            .get(&key)
            .map(|item| (item.version, item.value.clone()))
            .unwrap_or_default()
    }

    /// Says whether it was done.
    pub(super) fn answer(&self, ask: Ask) -> bool {
        let PartitionState { by_key, applied } = &mut *self.items();
        let (Ask::LockRead { key, .. }
        | Ask::LockWrite { key, .. }
        | Ask::Commit { key, .. }
        | Ask::Unlock { key }) = ask;
        let item = by_key.entry(key).or_default();
        item.lock = match (ask, item.lock) {
            (Ask::LockRead { version, .. }, _) if version != item.version => return false,
            (Ask::LockRead { .. }, Lock::Free) => Lock::Readers(1),
            (Ask::LockRead { .. }, Lock::Readers(count)) => Lock::Readers(count + 1),
            (Ask::LockWrite { timestamp, .. }, Lock::Free) if timestamp > item.version => {
                Lock::Writer
            }
            (Ask::Commit { timestamp, value, .. }, Lock::Writer) => {
                (item.version, item.value) = (timestamp, value);
                *applied += 1;
                Lock::Free
            }
            (Ask::Unlock { .. }, Lock::Readers(count @ 2..)) => Lock::Readers(count - 1),
            (Ask::Unlock { .. }, Lock::Readers(_) | Lock::Writer) => Lock::Free,
            _ => return false,
        };
        true
    }

    /// The writes that have been committed here.
    pub(super) fn applied(&self) -> u64 {
        self.items().applied
    }

    pub(super) fn locked_keys(&self) -> u64 {
        self.items().by_key.values().filter(|item| item.lock != Lock::Free).count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::Ask::{Commit, LockRead, LockWrite, Unlock};
    use super::*;

    #[test]
    fn readers_share_a_key_and_keep_writers_out_until_the_last_has_left() {
        let owner = Partition::default();
        let (read, write) =
            (|| LockRead { key: 1, version: 0 }, || LockWrite { key: 1, timestamp: 5 });
        let unlock = || Unlock { key: 1 };
        let asks = [read(), read(), unlock(), write(), unlock(), write(), read(), write()];
        let granted = [true, true, true, false, true, true, false, false];
        assert_eq!(asks.map(|ask| owner.answer(ask)), granted);
        assert_eq!(owner.locked_keys(), 1);
    }

    #[test]
    fn a_commit_fails_earlier_reads_and_earlier_timestamps() {
        let (owner, commit) =
            (Partition::default(), || Commit { key: 1, timestamp: 5, value: "new".into() });
        assert!(!owner.answer(commit()), "it holds no lock");
        assert!(owner.answer(LockWrite { key: 1, timestamp: 5 }) && owner.answer(commit()));
        assert_eq!(
            (owner.read(1), owner.applied(), owner.locked_keys()),
            ((5, "new".into()), 1, 0)
        );
        assert!(!owner.answer(LockRead { key: 1, version: 0 }));
        assert!(!owner.answer(LockWrite { key: 1, timestamp: 4 }));
        assert!(owner.answer(LockWrite { key: 1, timestamp: 6 }));
    }
}
