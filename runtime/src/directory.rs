//! The object that gives every other its name, its type and its streams.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use milonga_client::Offset;
use milonga_protocol::wire::Address;
use serde::{Deserialize, Serialize};

use crate::core::Core;
use crate::ids::{ObjectId, Slot};
use crate::replica::{Replica, ReplicaHandle, Role};
use crate::{Error, Object, Place};

/// What the directory is called in errors.
pub(crate) const NAME: &str = "the directory of objects";
/// An object keeps only its newest offers, since a process that dies does not withdraw its own.
const MAX_OFFERS: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    founded: bool,
    /// Set if a trim of the log took the first records, without which the rest mean nothing.
    damaged: bool,
    names: BTreeMap<String, Slot>,
    tenants: BTreeMap<Slot, Tenant>,
    free: BTreeSet<Slot>,
    /// The last deletion in each slot that this view has played. It only makes errors more exact,
    /// so checkpoints leave it out.
    #[serde(skip)]
    deletions: BTreeMap<Slot, (ObjectId, Offset)>,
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
pub(crate) struct Tenant {
    pub(crate) id: ObjectId,
    pub(crate) name: String,
    pub(crate) kind: String,
    pub(crate) stage: Stage,
    /// The newest last.
    pub(crate) offers: Vec<Address>,
    /// These two are of format 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) keys: Option<RecordedKeys>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) values_version: u32,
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
pub(crate) enum Stage {
    Live,
    /// Deleted, and its stream may still be needed for verdicts.
    Dying,
    /// Its verdicts are all in the log, and its streams can be trimmed to this offset.
    Dead(Offset),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    /// Gives the tenant that has the name afterwards.
    Create {
        name: String,
        kind: String,
        /// Whether its writer found the directory untouched.
        first: bool,
    },
    /// These three take a tenant through its stages, and give it if they did.
    Retire(ObjectId),
    Bury(ObjectId),
    Release(ObjectId),
    Offer(ObjectId, Address),
    Withdraw(ObjectId, Address),
    /// Of format 2. Gives the tenant afterwards.
    RecordKeys {
        id: ObjectId,
        keys: RecordedKeys,
        /// Whether it counts even if the tenant has a record.
        replaces: bool,
    },
    /// Of format 2.
    RaiseValues(ObjectId, u32),
}

impl Object for Directory {
    const KIND: &'static str = "directory";
    type Update = Change;
    type Output = Option<Tenant>;

    fn apply(&mut self, change: Change, place: Place) -> Option<Tenant> {
        self.damaged |= !self.founded && !matches!(change, Change::Create { first: true, .. });
        self.founded = true;
        match change {
            _ if self.damaged => None,
            Change::Create { name, kind, .. } => self.create(name, kind, place.offset()),
            Change::Retire(id) => {
                let tenant = self.advance(id, Stage::Live, Stage::Dying)?;
                self.names.remove(&tenant.name);
                self.deletions.insert(id.slot, (id, place.offset()));
                Some(tenant)
            }
            Change::Bury(id) => self.advance(id, Stage::Dying, Stage::Dead(place.offset())),
            Change::Release(id) => {
                self.tenant(id).filter(|tenant| matches!(tenant.stage, Stage::Dead(_)))?;
                self.free.insert(id.slot);
                self.tenants.remove(&id.slot)
            }
            Change::Offer(id, ref address) | Change::Withdraw(id, ref address) => {
                let offers = &mut self.tenant_mut(id)?.offers;
                offers.retain(|offer| offer != address);
                offers.extend(matches!(change, Change::Offer(..)).then(|| address.clone()));
                offers.drain(..offers.len().saturating_sub(MAX_OFFERS));
                None
            }
            Change::RecordKeys { id, keys, replaces } => {
                let tenant = self.tenant_mut(id)?;
                if replaces || tenant.keys.is_none() {
                    tenant.keys = Some(keys);
                }
                Some(tenant.clone())
            }
            Change::RaiseValues(id, version) => {
                let tenant = self.tenant_mut(id)?;
                tenant.values_version = tenant.values_version.max(version);
                None
            }
        }
    }
}

impl Directory {
    fn create(&mut self, name: String, kind: String, born: Offset) -> Option<Tenant> {
        if let Some(tenant) = self.named(&name) {
            return Some(tenant.clone());
        }
        let slot = self.free.pop_first().unwrap_or(Slot(self.tenants.len() as u32 + 1));
        self.names.insert(name.clone(), slot);
        let id = ObjectId { slot, born };
        let tenant = Tenant {
            id,
            name,
            kind,
            stage: Stage::Live,
            offers: Vec::new(),
            keys: None,
            values_version: 0,
        };
        Some(self.tenants.entry(slot).or_insert(tenant).clone())
    }

    fn advance(&mut self, id: ObjectId, from: Stage, to: Stage) -> Option<Tenant> {
        let tenant = self.tenant_mut(id).filter(|tenant| tenant.stage == from)?;
        tenant.stage = to;
        Some(tenant.clone())
    }

    fn tenant_mut(&mut self, id: ObjectId) -> Option<&mut Tenant> {
        self.tenants.get_mut(&id.slot).filter(|tenant| tenant.id == id)
    }

    pub(crate) fn tenant(&self, id: ObjectId) -> Option<&Tenant> {
        self.tenants.get(&id.slot).filter(|tenant| tenant.id == id)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Tenant> {
        self.tenants.get(self.names.get(name)?)
    }

    /// Every tenant, deleted ones too.
    pub(crate) fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.values()
    }

    pub(crate) fn is_founded(&self) -> bool {
        self.founded
    }
}

impl Replica {
    /// Where an object was deleted, as far as this replica of the directory has played.
    pub(crate) fn deletion_of(&self, id: ObjectId) -> Result<Option<Deletion>, Error> {
        let shared = self.shared()?;
        let directory = &self.view::<Directory>(&shared)?.object;
        if directory.tenant(id).is_some_and(|tenant| tenant.stage == Stage::Live) {
            return Ok(None);
        }
        Ok(Some(match directory.deletions.get(&id.slot) {
            Some(&(last, offset)) if last == id => Deletion::At(offset),
            Some(&(last, _)) if last.born > id.born => Deletion::Before(last.born),
            _ => Deletion::Before(shared.playback.applied().position.settled_end()),
        }))
    }
}

impl Core {
    pub(crate) fn directory(self: &Arc<Self>) -> Arc<ReplicaHandle> {
        self.replica(ObjectId::DIRECTORY, NAME, Role::host::<Directory>())
    }

    /// Reads the directory as it is after this call began.
    pub(crate) async fn look_up<R>(
        self: &Arc<Self>,
        read: impl FnOnce(&Directory) -> R,
    ) -> Result<R, Error> {
        let directory = self.directory();
        directory.sync().await?;
        let found = directory.read(|view: &Directory| (!view.damaged).then(|| read(view)))?;
        found.ok_or_else(|| Error::Lost(NAME.into()))
    }

    /// Where the object was deleted, if it has been and its verdicts are recorded.
    pub(crate) async fn gone(self: &Arc<Self>, id: ObjectId) -> Result<Option<Deletion>, Error> {
        let directory = self.directory();
        let is_dead = |tenant: &Tenant| matches!(tenant.stage, Stage::Dead(_));
        // Boxed, because the directory is played by the code that calls this.
        let is_gone = id != ObjectId::DIRECTORY
            && Box::pin(self.look_up(|directory| directory.tenant(id).is_none_or(is_dead))).await?;
        if is_gone { directory.deletion_of(id) } else { Ok(None) }
    }

    /// The object's name, as far as this runtime has heard.
    pub(crate) fn name_of(self: &Arc<Self>, id: ObjectId) -> String {
        let directory = self.directory();
        let name = directory.read(|view: &Directory| Some(view.tenant(id)?.name.clone()));
        name.ok().flatten().unwrap_or_else(|| format!("the object created at offset {}", id.born))
    }
}
