//! The keys of the latest pushes, which make a repeated push harmless.

use serde::{Deserialize, Serialize};

use super::backlog::Id;
use crate::tree::Tree;
use crate::value::Key;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct IdempotencyKeys {
    ids: Tree,
    /// The same pairs, by id.
    keys: Tree,
}

impl IdempotencyKeys {
    pub(super) fn get(&self, key: &str) -> Option<Id> {
        self.ids.get(&Key::from(key.as_bytes()))?.try_into().ok().map(Id::from_be_bytes)
    }

    pub(super) fn weight(&self) -> u64 {
        self.ids.weight() + self.keys.weight()
    }

    /// Notes a push, and forgets the oldest past `kept`.
    pub(super) fn note(&mut self, key: &str, id: Id, kept: u64) {
        self.ids.insert(key.as_bytes(), &id.to_be_bytes());
        self.keys.insert(&id.to_be_bytes(), key.as_bytes());
        while self.keys.len() as u64 > kept
            && let Some((id, key)) = self.keys.iter_from(&[]).next()
        {
            let id = Key::from(id);
            self.ids.remove(key);
            self.keys.remove(id.as_ref());
        }
    }
}
