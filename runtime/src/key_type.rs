//! Refusing to open an object with another type of key than it has.
//!
//! The directory records the type that an object is first opened with. Format 1 has no such record,
//! so there the object's own keys must tell.

use milonga_client::Error as LogError;

use crate::directory::{Change, Directory, RecordedKeys};
use crate::handle::Access;
use crate::ids::Position;
use crate::replica::Role;
use crate::{Error, Handle, Object, checkpoint};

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

impl<O: Object> KeyType<O> {
    /// Fails if the object has keys of another type. If it has no record of a type and `may_record`
    /// is set, it gets this one.
    pub(crate) async fn check(&self, object: &Handle<O>, may_record: bool) -> Result<(), Error> {
        let site = &object.site;
        let recorded = match site.runtime.known(site.id, |tenant| tenant.keys.clone())?.flatten() {
            None => self.check_unrecorded(object, may_record).await?,
            recorded => recorded,
        };
        match recorded {
            Some(keys) if !(self.accepts)(&keys.shape, &self.shape) => {
                Err(self.refusal(object, format!("the type {}", keys.name)))
            }
            _ => Ok(()),
        }
    }

    /// Gives the type that is recorded afterwards, which is another's if that came first.
    async fn check_unrecorded(
        &self,
        object: &Handle<O>,
        may_record: bool,
    ) -> Result<Option<RecordedKeys>, Error> {
        let Some(view) = view_of(object).await? else { return Ok(None) };
        // One that has keys of two types opens as either, so that the strays can be removed.
        if (self.survey)(&view).next().is_some() && !(self.survey)(&view).any(|fits| fits) {
            return Err(self.refusal(object, "another type".into()));
        }
        let client = object.runtime().client();
        let can_record = may_record && client.format() >= 2 && !client.is_read_only();
        if !can_record || !(self.survey)(&view).all(|fits| fits) {
            return Ok(None);
        }
        match self.record(object, false).await {
            // A full log must still be read.
            Err(Error::Log(LogError::Full)) => Ok(None),
            result => result.map_err(Error::harmless),
        }
    }

    /// Records this type in place of any other, if every key is of it.
    pub(crate) async fn impose(&self, object: &Handle<O>) -> Result<(), Error> {
        if !(self.survey)(&object.read(O::clone).await?).all(|fits| fits) {
            return Err(self.refusal(object, "another type".into()));
        }
        if object.runtime().client().format() >= 2 {
            self.record(object, true).await?;
        }
        Ok(())
    }

    async fn record(
        &self,
        object: &Handle<O>,
        replaces: bool,
    ) -> Result<Option<RecordedKeys>, Error> {
        let keys = RecordedKeys { name: self.name.clone(), shape: self.shape.clone() };
        let change = Change::RecordKeys { id: object.site.id, keys, replaces };
        let tenant = object.runtime().core().directory().update::<Directory>(&change).await?.1;
        Ok(tenant.and_then(|tenant| tenant.keys))
    }

    fn refusal(&self, object: &Handle<O>, stored: String) -> Error {
        Error::WrongKeyType { name: object.name().into(), stored, wanted: self.name.clone() }
    }
}

/// A copy of the object's view, unless that would take a remote handle too long.
async fn view_of<O: Object>(object: &Handle<O>) -> Result<Option<O>, Error> {
    let (site, core) = (&object.site, object.runtime().core());
    let Access::Remote(_) = site.access else { return object.read_stale(O::clone).map(Some) };
    let anchor = checkpoint::last_anchor(&core.client, site.id, Position::END).await?;
    if anchor.is_some_and(|anchor| anchor.size > MAX_SURVEYED) {
        return Ok(None);
    }
    let replica = core.replica(site.id, &site.name, Role::host::<O>());
    replica.sync().await?;
    replica.read(O::clone).map(Some)
}
