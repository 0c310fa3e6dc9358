//! What a tenant may have in the log, given what it was told.

use std::collections::{BTreeMap, BTreeSet};

pub(super) type Key = u32;
/// The number of the write that gave a key its value.
pub(super) type Version = u32;

/// For each key that was ever written, every state that it may be in. None is for absent.
#[derive(Default)]
pub(super) struct Model(BTreeMap<Key, BTreeSet<Option<Version>>>);

impl Model {
    /// For a call that may take effect.
    pub(super) fn allow(&mut self, key: Key, state: Option<Version>) {
        self.0.entry(key).or_insert_with(|| [None].into()).insert(state);
    }

    /// For a write that was refused.
    pub(super) fn forbid(&mut self, key: Key, version: Version) {
        self.0.entry(key).and_modify(|states| _ = states.remove(&Some(version)));
    }

    /// For a call that was acknowledged.
    pub(super) fn require(&mut self, key: Key, state: Option<Version>) {
        self.0.insert(key, [state].into());
    }

    pub(super) fn allows(&self, key: Key, state: Option<Version>) -> bool {
        self.0.get(&key).map_or(state.is_none(), |states| states.contains(&state))
    }

    /// The keys that may be present, the oldest first.
    pub(super) fn possible(&self) -> Vec<Key> {
        let present = self.0.iter().filter(|(_, states)| states.iter().any(Option::is_some));
        present.map(|(key, _)| *key).collect()
    }

    /// How many keys must be present.
    pub(super) fn certain(&self) -> usize {
        self.0.values().filter(|states| !states.contains(&None)).count()
    }

    /// Says why `found` cannot be all that there is, if it cannot.
    pub(super) fn objection(&self, found: &BTreeMap<Key, Version>) -> Option<String> {
        let state = |key: &Key| found.get(key).copied();
        let key = self.0.keys().chain(found.keys()).find(|key| !self.allows(**key, state(key)))?;
        Some(format!("key {key} is at {:?}, and not one of {:?}", state(key), self.0.get(key)))
    }
}
