//! The object that gives every other its name, its type and its streams.

use std::collections::{BTreeMap, BTreeSet};

use milonga_client::Offset;
use milonga_protocol::wire::Address;
use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, ObjectSlot};
use crate::{Class, Object, ObjectInfo, Place};

/// The kind of what holds the name of a deleted object until its leases have run out.
pub(crate) const PLACEHOLDER: &str = "(being deleted)";
/// An object keeps only its newest offers, since a process that dies does not withdraw its own.
const MAX_OFFERS: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ObjectDirectory {
    founded: bool,
    /// Known only to a view that has played its first record.
    #[serde(skip)]
    pub(crate) founded_at: Option<Offset>,
    /// Set if a trim of the log took the first records, without which the rest mean nothing.
    pub(crate) damaged: bool,
    names: BTreeMap<String, ObjectSlot>,
    #[serde(rename = "tenants")]
    objects: BTreeMap<ObjectSlot, ObjectMetadata>,
    free: BTreeSet<ObjectSlot>,
    /// The last deletion in each slot that this view has played. It only makes errors more exact,
    /// so checkpoints leave it out.
    #[serde(skip)]
    deletions: BTreeMap<ObjectSlot, (ObjectId, Offset)>,
}

/// Where an object was deleted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Deletion {
    At(Offset),
    /// The record is no longer known.
    Before(Offset),
}

impl Deletion {
    /// Whether it is certain that a record at this offset came too late to be applied.
    pub(crate) fn voids(self, record: Offset) -> bool {
        let (Self::At(offset) | Self::Before(offset)) = self;
        record >= offset
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ObjectMetadata {
    pub(crate) id: ObjectId,
    pub(crate) name: String,
    pub(crate) kind: String,
    pub(crate) stage: Lifecycle,
    /// The newest last.
    pub(crate) offers: Vec<Address>,
    /// These two are of format 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) keys: Option<RecordedKeys>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) values_version: u32,
}

impl ObjectMetadata {
    pub(crate) fn info(&self) -> ObjectInfo {
        ObjectInfo { name: self.name.clone(), kind: self.kind.clone(), created: self.id.born }
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// What is stored of a [`KeyType`](crate::KeyType).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecordedKeys {
    pub(crate) name: String,
    #[serde(with = "serde_bytes")]
    pub(crate) shape: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Lifecycle {
    Live,
    /// Deleted, and its stream may still be needed for verdicts.
    Dying,
    /// Its verdicts are all in the log, and its streams can be trimmed to this offset.
    Dead(Offset),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum DirectoryUpdate {
    /// Gives the object that has the name afterwards.
    Create {
        name: String,
        kind: String,
        /// Whether its writer found the directory untouched.
        first: bool,
    },
    /// These three take an object through its stages, and give it if they did.
    Retire(ObjectId),
    Bury(ObjectId),
    Release(ObjectId),
    Offer(ObjectId, Address),
    Withdraw(ObjectId, Address),
    /// Of format 2. Gives the object afterwards.
    RecordKeys {
        id: ObjectId,
        keys: RecordedKeys,
        /// Whether it counts even if the object has a record.
        replaces: bool,
    },
    /// Of format 2.
    RaiseValues(ObjectId, u32),
}

impl Object for ObjectDirectory {
    const KIND: &'static str = "directory";
    type Update = DirectoryUpdate;
    type Output = Option<ObjectMetadata>;

    /// A deletion always works, and so does opening an object that exists.
    fn class(change: &DirectoryUpdate) -> Class {
        use DirectoryUpdate::*;
        match change {
            Create { kind, .. } if kind != PLACEHOLDER => Class::Adds,
            Create { .. } | Retire(_) | Bury(_) | Release(_) => Class::Checkpoint,
            Offer(..) | Withdraw(..) | RecordKeys { .. } | RaiseValues(..) => Class::Frees,
        }
    }

    fn apply(&mut self, change: DirectoryUpdate, place: Place) -> Option<ObjectMetadata> {
        self.damaged |=
            !self.founded && !matches!(change, DirectoryUpdate::Create { first: true, .. });
        if !std::mem::replace(&mut self.founded, true) {
            self.founded_at = Some(place.offset());
        }
        match change {
            _ if self.damaged => None,
            DirectoryUpdate::Create { name, kind, .. } => self.create(name, kind, place.offset()),
            DirectoryUpdate::Retire(id) => {
                let object = self.advance(id, Lifecycle::Live, Lifecycle::Dying)?;
                self.names.remove(&object.name);
                self.deletions.insert(id.slot, (id, place.offset()));
                Some(object)
            }
            DirectoryUpdate::Bury(id) => {
                self.advance(id, Lifecycle::Dying, Lifecycle::Dead(place.offset()))
            }
            DirectoryUpdate::Release(id) => {
                self.object(id).filter(|object| matches!(object.stage, Lifecycle::Dead(_)))?;
                self.free.insert(id.slot);
                self.objects.remove(&id.slot)
            }
            DirectoryUpdate::Offer(id, ref address)
            | DirectoryUpdate::Withdraw(id, ref address) => {
                let offers = &mut self.object_mut(id)?.offers;
                offers.retain(|offer| offer != address);
                offers
                    .extend(matches!(change, DirectoryUpdate::Offer(..)).then(|| address.clone()));
                offers.drain(..offers.len().saturating_sub(MAX_OFFERS));
                None
            }
            DirectoryUpdate::RecordKeys { id, keys, replaces } => {
                let object = self.object_mut(id)?;
                if replaces || object.keys.is_none() {
                    object.keys = Some(keys);
                }
                Some(object.clone())
            }
            DirectoryUpdate::RaiseValues(id, version) => {
                let object = self.object_mut(id)?;
                object.values_version = object.values_version.max(version);
                None
            }
        }
    }
}

impl ObjectDirectory {
    fn create(&mut self, name: String, kind: String, born: Offset) -> Option<ObjectMetadata> {
        if let Some(object) = self.named(&name) {
            return Some(object.clone());
        }
        let slot = self.free.pop_first().unwrap_or(ObjectSlot(self.objects.len() as u32 + 1));
        self.names.insert(name.clone(), slot);
        let id = ObjectId { slot, born };
        let object = ObjectMetadata {
            id,
            name,
            kind,
            stage: Lifecycle::Live,
            offers: Vec::new(),
            keys: None,
            values_version: 0,
        };
        Some(self.objects.entry(slot).or_insert(object).clone())
    }

    fn advance(&mut self, id: ObjectId, from: Lifecycle, to: Lifecycle) -> Option<ObjectMetadata> {
        let object = self.object_mut(id).filter(|object| object.stage == from)?;
        object.stage = to;
        Some(object.clone())
    }

    fn object_mut(&mut self, id: ObjectId) -> Option<&mut ObjectMetadata> {
        self.objects.get_mut(&id.slot).filter(|object| object.id == id)
    }

    pub(crate) fn object(&self, id: ObjectId) -> Option<&ObjectMetadata> {
        self.objects.get(&id.slot).filter(|object| object.id == id)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&ObjectMetadata> {
        self.objects.get(self.names.get(name)?)
    }

    /// Those that have not been deleted, in the order of their names' bytes.
    pub(crate) fn live(&self) -> impl Iterator<Item = &ObjectMetadata> {
        self.names.values().filter_map(|slot| self.objects.get(slot))
    }

    /// Every object, deleted ones too.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &ObjectMetadata> {
        self.objects.values()
    }

    pub(crate) fn is_founded(&self) -> bool {
        self.founded
    }

    /// Whether a deleted object's history may still be needed, to know how long its leases last.
    /// The directory alone tells, so that a program which does not know its kind spares it too.
    pub(crate) fn is_awaited(&self, deleted: &ObjectMetadata) -> bool {
        let is_successor = |it: &ObjectMetadata| {
            it.name == deleted.name && it.kind != PLACEHOLDER && it.id.born > deleted.id.born
        };
        deleted.stage == Lifecycle::Dying
            && deleted.kind != PLACEHOLDER
            && self.named(&deleted.name).is_some_and(|object| object.kind == PLACEHOLDER)
            && !self.objects().any(is_successor)
    }

    /// Where an object was deleted, for a view that has played all that is below `played`.
    pub(crate) fn deletion_of(&self, id: ObjectId, played: Offset) -> Option<Deletion> {
        if self.object(id).is_some_and(|object| object.stage == Lifecycle::Live) {
            return None;
        }
        Some(match self.deletions.get(&id.slot) {
            Some(&(last, offset)) if last == id => Deletion::At(offset),
            Some(&(last, _)) if last.born > id.born => Deletion::Before(last.born),
            _ => Deletion::Before(played),
        })
    }
}
