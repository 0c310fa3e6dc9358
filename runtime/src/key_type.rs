//! Refusing to open an object with another type of key than it has.
//!
//! The directory records the type that an object is first opened with. One that was stored in
//! format 1 has no such record, so its own keys must tell.

use milonga_client::Error as LogError;

use crate::directory::{DirectoryUpdate, RecordedKeys};
use crate::ids::Position;
use crate::raw_handle::{HandleMode, RawHandle};
use crate::replica::{Replica, ReplicaRole};
use crate::view::DynView;
use crate::{Error, Object, checkpoint};

/// A remote handle builds no view of a larger object than this, just to see its keys.
const MAX_SURVEYED: u64 = 64 << 20;

/// The type of an object's keys. See [`Open::key_type`](crate::Open::key_type).
#[derive(Debug)]
pub struct KeyType<O> {
    /// What errors call it.
    pub name: String,
    /// A description, which is stored.
    pub shape: Vec<u8>,
    /// Whether a type of the second shape may open an object that has the first.
    pub accepts: fn(&[u8], &[u8]) -> bool,
    /// For each key of a view, whether it is of this type.
    pub survey: for<'a> fn(&'a O) -> Box<dyn Iterator<Item = bool> + 'a>,
}

/// A [`KeyType`] without its object's type.
pub(crate) struct DynKeyType {
    keys: RecordedKeys,
    accepts: fn(&[u8], &[u8]) -> bool,
    survey: Box<Survey>,
}

type Survey = dyn for<'a> Fn(&'a dyn DynView) -> Box<dyn Iterator<Item = bool> + 'a> + Send + Sync;

impl DynKeyType {
    pub(crate) fn new<O: Object>(KeyType { name, shape, accepts, survey }: KeyType<O>) -> Self {
        let survey: Box<Survey> = Box::new(move |view| survey(&view.typed().object));
        Self { keys: RecordedKeys { name, shape }, accepts, survey }
    }

    /// Fails if the object has keys of another type. If it has no record of a type and `may_record`
    /// is set, it gets this one.
    pub(crate) async fn check(&self, raw: &RawHandle, may_record: bool) -> Result<(), Error> {
        let recorded = match raw.runtime.known(raw.id, |object| object.keys.clone())?.flatten() {
            None => self.check_unrecorded(raw, may_record).await?,
            recorded => recorded,
        };
        match recorded {
            Some(keys) if !(self.accepts)(&keys.shape, &self.keys.shape) => {
                Err(self.refusal(raw, format!("the type {}", keys.name)))
            }
            _ => Ok(()),
        }
    }

    /// Gives the type that is recorded afterwards, which is another's if that came first.
    async fn check_unrecorded(
        &self,
        raw: &RawHandle,
        may_record: bool,
    ) -> Result<Option<RecordedKeys>, Error> {
        let Some(view) = view_of(raw).await? else { return Ok(None) };
        // One that has keys of two types opens as either, so that the strays can be removed.
        if (self.survey)(&*view).next().is_some() && !(self.survey)(&*view).any(|fits| fits) {
            return Err(self.refusal(raw, "another type".into()));
        }
        let can_record = may_record && !raw.runtime.client().is_read_only();
        if !can_record || !(self.survey)(&*view).all(|fits| fits) {
            return Ok(None);
        }
        match self.record(raw, false).await {
            // A log that has no room at all must still be read.
            Err(Error::Log(LogError::Full)) => Ok(None),
            result => result.map_err(Error::harmless),
        }
    }

    /// Records this type in place of any other, if every key is of it.
    pub(crate) async fn impose(&self, raw: &RawHandle) -> Result<(), Error> {
        if !(self.survey)(&*fork_synced(raw.hosted()?).await?).all(|fits| fits) {
            return Err(self.refusal(raw, "another type".into()));
        }
        self.record(raw, true).await.map(drop)
    }

    async fn record(&self, raw: &RawHandle, replaces: bool) -> Result<Option<RecordedKeys>, Error> {
        let change = DirectoryUpdate::RecordKeys { id: raw.id, keys: self.keys.clone(), replaces };
        let object = raw.runtime.core().change_directory(change).await?;
        Ok(object.and_then(|object| object.keys))
    }

    fn refusal(&self, raw: &RawHandle, stored: String) -> Error {
        Error::WrongKeyType { name: raw.name.clone(), stored, wanted: self.keys.name.clone() }
    }
}

/// A copy of the object's view, unless that would take a remote handle too long.
async fn view_of(raw: &RawHandle) -> Result<Option<Box<dyn DynView>>, Error> {
    if let HandleMode::Hosted(replica) | HandleMode::Past(replica) = &raw.mode {
        return fork(replica).map(Some);
    }
    let core = raw.runtime.core();
    let anchor = checkpoint::last_anchor(&core.client, raw.id, Position::END).await?;
    if anchor.is_some_and(|anchor| anchor.size > MAX_SURVEYED) {
        return Ok(None);
    }
    fork_synced(&core.replica(raw.id, &raw.name, ReplicaRole::Host(raw.view_type))).await.map(Some)
}

async fn fork_synced(replica: &Replica) -> Result<Box<dyn DynView>, Error> {
    replica.sync().await.and_then(|()| fork(replica))
}

fn fork(replica: &Replica) -> Result<Box<dyn DynView>, Error> {
    Ok(replica.view(&*replica.shared()?)?.fork())
}
