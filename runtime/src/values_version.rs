//! Refusing the writes of a build whose values are older than an object's.
//!
//! Each write names its handle's version, and playback keeps the highest. A view has therefore seen
//! a version before any value of it, and so a build that has read a newer value cannot put it back.
//! Handles that have no view learn the version from the directory, which is told first.

use crate::directory::{Change, Directory};
use crate::handle::{Access, Site};
use crate::record::{Body, Commit, Encoded, Record, Version};
use crate::{Error, Handle, Keys, Object, lock};

impl Site {
    /// Fails if the object's values are known to have a later version than this handle's.
    pub(crate) fn check_values_version(&self) -> Result<(), Error> {
        let newest = match &self.access {
            Access::Hosted(replica) => replica.inspect(|playback| playback.state.values_version)?,
            _ => self.known_values_version()?,
        };
        if newest > self.values_version { Err(Error::Outdated(self.name.clone())) } else { Ok(()) }
    }

    /// The version of the object's values, as far as this runtime's directory has heard.
    pub(crate) fn known_values_version(&self) -> Result<u32, Error> {
        Ok(self.runtime.known(self.id, |tenant| tenant.values_version)?.unwrap_or(0))
    }
}

impl<O: Object> Handle<O> {
    /// The highest version that any build has [stated](Handle::with_version), or zero.
    pub async fn values_version(&self) -> Result<u32, Error> {
        self.runtime().core().look_up(|_| ()).await?;
        self.site.known_values_version()
    }

    /// A handle for a build whose values have this version. Any other handle has version zero.
    ///
    /// From now on a handle with a lower version, in any process, can only read: its writes fail
    /// with [`Error::Outdated`]. So it cannot put a value back without the fields that it lacks.
    pub async fn with_version(&self, version: u32) -> Result<Self, Error> {
        let access = match &self.site.access {
            Access::Hosted(replica) => Access::Hosted(replica.clone()),
            Access::Past(_) => return Ok(self.clone()),
            Access::Remote(offer) => Access::Remote(lock(offer).clone().into()),
        };
        let Site { runtime, id, name, .. } = &*self.site;
        let (runtime, name) = (runtime.clone(), name.clone());
        let stated = Self::new(Site { runtime, id: *id, name, access, values_version: version });
        if self.values_version().await? < version && !self.runtime().client().is_read_only() {
            stated.raise_values_version().await?;
        }
        Ok(stated)
    }

    async fn raise_values_version(&self) -> Result<(), Error> {
        let (core, Site { id, values_version, .. }) = (self.runtime().core(), &*self.site);
        if core.client.format() < 2 {
            return Err(Error::NeedsUpgrade("a version of an object's values".into()));
        }
        core.directory().update::<Directory>(&Change::RaiseValues(*id, *values_version)).await?;
        let version = Version { object: 0, values: *values_version };
        let nothing = Encoded { keys: Keys::none(), version, bytes: Vec::new() };
        let commit = Commit::of(nothing.write(*id));
        let streams = commit.streams();
        let record = Record { ticket: None, body: Body::Commit(commit) }.encode()?;
        core.appender.append(&streams, &record).await.map(drop)
    }
}
