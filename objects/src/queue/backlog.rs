//! The messages that are not done, and which of them may run.
//!
//! Only the first message of a group is ever ready, so a claim costs the same however long any
//! group has grown.

use milonga_runtime::{Place, encoding};
use serde::{Deserialize, Serialize};

use crate::tree::Tree;
use crate::value::{Key, Value};

/// Messages are numbered from 1, in the order pushed.
pub(super) type Id = u64;

/// No restored log goes on from a lower offset.
const LEAST_RESTORED: u64 = 1 << 32;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct StoredMessage {
    pub(super) group: Option<String>,
    pub(super) body: Value,
    /// Milliseconds since 1970, by its writer's clock. It is only shown.
    pub(super) pushed: u64,
    pub(super) failures: u32,
    /// Why it last failed.
    pub(super) cause: String,
}

/// A tuple, so that a long backlog does not store field names for each.
type Stored = (Option<String>, Value, u64, u32, String);

impl From<Stored> for StoredMessage {
    fn from((group, body, pushed, failures, cause): Stored) -> Self {
        Self { group, body, pushed, failures, cause }
    }
}

impl From<StoredMessage> for Stored {
    fn from(StoredMessage { group, body, pushed, failures, cause }: StoredMessage) -> Self {
        (group, body, pushed, failures, cause)
    }
}

/// Messages in the order of their ids.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct MessageTable(Tree);

/// Every key here ends with an id.
fn id_in(key: &[u8]) -> Option<Id> {
    key.last_chunk().copied().map(Id::from_be_bytes)
}

impl MessageTable {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn weight(&self) -> u64 {
        self.0.weight()
    }

    pub(super) fn get(&self, id: Id) -> Option<StoredMessage> {
        encoding::decode(self.0.get(&Key::from(&id.to_be_bytes()[..]))?).ok()
    }

    pub(super) fn set(&mut self, id: Id, message: &StoredMessage) {
        self.0.insert(&id.to_be_bytes(), &encoding::encode(message).expect("a message encodes"));
    }

    pub(super) fn take(&mut self, id: Id) -> Option<StoredMessage> {
        self.get(id).filter(|_| self.0.remove(&id.to_be_bytes()))
    }

    pub(super) fn from(&self, first: Id) -> impl Iterator<Item = (Id, StoredMessage)> {
        let rows = self.0.iter_from(&first.to_be_bytes());
        rows.filter_map(|(key, message)| Some((id_in(key)?, encoding::decode(message).ok()?)))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Backlog {
    last: Id,
    #[serde(rename = "letters")]
    pub(super) messages: MessageTable,
    /// A key for each message of a group: the group, and then its id.
    #[serde(rename = "lines")]
    groups: Tree,
    /// The ids of those that may be claimed.
    ready: Tree,
}

/// The length comes first, so that no group's keys lie among another's.
fn group_key(group: &str, id: Id) -> Vec<u8> {
    [&(group.len() as u32).to_be_bytes()[..], group.as_bytes(), &id.to_be_bytes()].concat()
}

impl Backlog {
    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn weight(&self) -> u64 {
        self.messages.weight() + self.groups.weight() + self.ready.weight()
    }

    /// The message that the rest of a group waits for.
    pub(super) fn head(&self, group: &str) -> Option<Id> {
        let first = group_key(group, 0);
        let (key, _) = self.groups.iter_from(&first).next()?;
        id_in(key).filter(|_| key.starts_with(&first[..first.len() - size_of::<Id>()]))
    }

    /// Passes the ids that a restore may have lost. Those of a young log stay short, and later ones
    /// stay within what JSON's doubles hold.
    pub(super) fn skip_to(&mut self, place: Place) {
        if place != Place::PENDING && place.offset().0 >= LEAST_RESTORED {
            self.last = self.last.max(place.offset().0);
        }
    }

    pub(super) fn push(&mut self, message: &StoredMessage) -> Id {
        self.last += 1;
        let (id, group) = (self.last, message.group.as_deref());
        self.messages.set(id, message);
        if group.is_none_or(|group| self.head(group).is_none()) {
            self.make_ready(id);
        }
        if let Some(group) = group {
            self.groups.insert(&group_key(group, id), &[]);
        }
        id
    }

    pub(super) fn make_ready(&mut self, id: Id) {
        self.ready.insert(&id.to_be_bytes(), &[]);
    }

    /// The oldest that is ready, which then is not.
    pub(super) fn take_ready(&mut self) -> Option<Id> {
        let id = id_in(self.ready.iter_from(&[]).next()?.0)?;
        self.ready.remove(&id.to_be_bytes()).then_some(id)
    }

    /// Lets a message's group go on, if it was waiting for that message.
    pub(super) fn advance(&mut self, id: Id, message: &StoredMessage) {
        if let Some(group) = &message.group
            && self.groups.remove(&group_key(group, id))
            && let Some(next) = self.head(group)
        {
            self.make_ready(next);
        }
    }
}
