//! Opening, listing and deleting objects.

use std::fmt;
use std::sync::Arc;

use milonga_client::{Client, Error as LogError, Offset};
use tokio_util::sync::DropGuard;

use crate::core::Core;
use crate::directory::{Change, Directory, Stage, Tenant};
use crate::handle::{Access, Site};
use crate::ids::{ObjectId, Position};
use crate::limits::MAX_NAME;
use crate::playback::Typed;
use crate::replica::{ReplicaHandle, Role};
use crate::{Config, Error, Handle, Object, Open, delete, lender};

/// An object, as [`Runtime::list`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// Its name.
    pub name: String,
    /// Its [`Object::KIND`].
    pub kind: String,
    /// The offset at which it was created.
    pub created: Offset,
}

/// The objects of one log, as one process sees them. Clones share views and entries.
///
/// Call [`Runtime::close`] before the process ends. Nothing is lost without it, but it leaves a
/// checkpoint where one is due, so that the next process starts quickly.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

struct Inner {
    core: Arc<Core>,
    directory: Arc<ReplicaHandle>,
    _close: DropGuard,
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("client", self.client()).finish_non_exhaustive()
    }
}

impl Runtime {
    /// Connects, with default settings, to the cluster of these servers, written `HOST:PORT,…`.
    pub async fn connect(servers: impl Into<String>) -> Result<Self, Error> {
        Ok(Self::new(Client::connect(servers).await?, Config::default()))
    }

    /// A runtime on this client's log.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(client: Client, config: Config) -> Self {
        let core = Core::new(client, config);
        let (directory, close) = (core.directory(), core.closing.clone().drop_guard());
        Self(Arc::new(Inner { core, directory, _close: close }))
    }

    /// The log beneath.
    pub fn client(&self) -> &Client {
        &self.core().client
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    pub(crate) fn directory(&self) -> &ReplicaHandle {
        &self.0.directory
    }

    /// Reads what this runtime has heard of the object, if it is in the directory.
    pub(crate) fn known<R>(
        &self,
        id: ObjectId,
        read: impl FnOnce(&Tenant) -> R,
    ) -> Result<Option<R>, Error> {
        self.0.directory.read(|directory: &Directory| directory.tenant(id).map(read))
    }

    /// Hosts an object, which is created if there is none of that name.
    ///
    /// Its view is built here, and follows the log until its last handle is dropped.
    pub async fn open<T: Open>(&self, name: &str) -> Result<T, Error> {
        let id = self.find_or_create::<T::Object>(name).await?;
        wrap(self.host(id, name, Role::host::<T::Object>()).await?, true).await
    }

    /// Hosts an object, or fails with [`Error::NotFound`].
    pub async fn open_existing<T: Open>(&self, name: &str) -> Result<T, Error> {
        let id = self.find::<T::Object>(name).await?;
        wrap(self.host(id, name, Role::host::<T::Object>()).await?, false).await
    }

    /// Hosts an object, and makes the type of `T`'s keys its own from now on. That fails with
    /// [`Error::WrongKeyType`] unless every key that it has is of that type.
    pub async fn change_key_type<T: Open>(&self, name: &str) -> Result<T, Error> {
        let handle = self.open_existing(name).await?;
        if let Some(keys) = T::key_type() {
            keys.impose(&handle).await?;
        }
        Ok(T::from_handle(handle))
    }

    /// Opens an object, which is created if need be, without hosting it.
    ///
    /// The handle can write, and it reads from a process that [offers](crate::Server::offer) the
    /// object. Only a host writes checkpoints, so an object needs one now and then.
    pub async fn open_remote<T: Open>(&self, name: &str) -> Result<T, Error> {
        let id = self.find_or_create::<T::Object>(name).await?;
        wrap(self.handle(id, name, Access::Remote(Default::default())), true).await
    }

    /// A read-only view of an object as it was when `offset` was the log's next.
    ///
    /// Views at one offset are consistent with each other. How far back they can go depends on the
    /// object's [`History`](crate::History).
    pub async fn open_at<T: Open>(&self, name: &str, offset: Offset) -> Result<T, Error> {
        let id = self.find::<T::Object>(name).await?;
        self.client().pin(offset).await?;
        if offset <= id.born {
            return Err(Error::NotFound(name.into()));
        }
        let past = Role::Past(Position::first_at(offset), Typed::<T::Object>::blank);
        wrap(self.host(id, name, past).await?, false).await
    }

    /// An offset for [`Runtime::open_at`] that is above everything done before this call.
    pub async fn now(&self) -> Result<Offset, Error> {
        loop {
            let tail = self.client().check().await?;
            match self.client().pin(tail).await {
                // A reconfiguration took back some offsets that were never written.
                Err(LogError::BeyondTail { .. }) => {}
                result => return Ok(result.map(|()| tail)?),
            }
        }
    }

    /// Every object, in the order of their names' bytes.
    pub async fn list(&self) -> Result<Vec<ObjectInfo>, Error> {
        let mut objects: Vec<_> = self.live_objects().await?;
        objects.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let info = |Tenant { id, name, kind, .. }| ObjectInfo { name, kind, created: id.born };
        Ok(objects.into_iter().map(info).collect())
    }

    /// Deletes an object of any kind, with its history, and frees its space. If it has
    /// [leases](crate::grants_leases), this call and any that would create its successor wait until
    /// those have run out.
    ///
    /// From then on its handles fail with [`Error::Deleted`], in every process, and a transaction
    /// that read it aborts.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        let tenant = self.tenant(name).await?.0;
        let done = match tenant {
            Some(tenant) => lender::retire(self.core(), tenant).await?,
            None => false,
        };
        self.sweep().await;
        if done { Ok(()) } else { Err(Error::NotFound(name.into())) }
    }

    async fn sweep(&self) {
        if let Err(error) = delete::sweep(self.core()).await {
            tracing::warn!("the space of deleted objects is left for the next deletion: {error}");
        }
    }

    /// Writes the checkpoints that are due, finishes the appends and ordered updates in flight, and
    /// ends every handle of this runtime and its clones.
    pub async fn close(&self) {
        self.core().closing.cancel();
        self.core().closed.cancelled().await;
    }

    async fn live_objects(&self) -> Result<Vec<Tenant>, Error> {
        let is_live = |tenant: &&Tenant| tenant.stage == Stage::Live;
        self.core().look_up(|all| all.tenants().filter(is_live).cloned().collect()).await
    }

    /// The object of this name, and whether there has ever been any object.
    async fn tenant(&self, name: &str) -> Result<(Option<Tenant>, bool), Error> {
        if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Error::InvalidName(name.chars().take(80).collect()));
        }
        if self.core().closing.is_cancelled() {
            return Err(Error::Closed);
        }
        self.core().look_up(|all| (all.named(name).cloned(), all.is_founded())).await
    }

    async fn find<O: Object>(&self, name: &str) -> Result<ObjectId, Error> {
        of_kind::<O>(self.tenant(name).await?.0.ok_or_else(|| Error::NotFound(name.into()))?)
    }

    async fn find_or_create<O: Object>(&self, name: &str) -> Result<ObjectId, Error> {
        loop {
            let tenant = self.tenant_or_new::<O>(name).await?;
            if tenant.kind != lender::PLACEHOLDER {
                return of_kind::<O>(tenant);
            }
            Box::pin(lender::free_name(self.core(), name)).await.map_err(Error::harmless)?;
            Box::pin(self.sweep()).await;
        }
    }

    async fn tenant_or_new<O: Object>(&self, name: &str) -> Result<Tenant, Error> {
        let (tenant, is_founded) = self.tenant(name).await?;
        if let Some(tenant) = tenant {
            return Ok(tenant);
        }
        let create = Change::Create { name: name.into(), kind: O::KIND.into(), first: !is_founded };
        let created = self.core().directory().update::<Directory>(&create).await;
        let tenant = created.map_err(Error::harmless)?.1;
        tenant.ok_or_else(|| Error::Lost(crate::directory::NAME.into()))
    }

    async fn host<O: Object>(
        &self,
        id: ObjectId,
        name: &str,
        role: Role,
    ) -> Result<Handle<O>, Error> {
        let replica = self.core().replica(id, name, role);
        replica.sync().await?;
        replica.read(|_: &O| ())?;
        let access = if let Role::Past(..) = role { Access::Past } else { Access::Hosted };
        Ok(self.handle(id, name, access(replica)))
    }

    fn handle<O: Object>(&self, id: ObjectId, name: &str, access: Access) -> Handle<O> {
        Handle::new(Site {
            runtime: self.clone(),
            id,
            name: name.into(),
            access,
            values_version: 0,
        })
    }
}

/// Only a call that could have created the object may record the type of its keys.
async fn wrap<T: Open>(handle: Handle<T::Object>, may_record: bool) -> Result<T, Error> {
    if let Some(keys) = T::key_type() {
        Box::pin(keys.check(&handle, may_record)).await?;
    }
    Ok(T::from_handle(handle))
}

fn of_kind<O: Object>(Tenant { id, name, kind, .. }: Tenant) -> Result<ObjectId, Error> {
    if kind == O::KIND {
        Ok(id)
    } else if kind == lender::PLACEHOLDER {
        Err(Error::NotFound(name))
    } else {
        Err(Error::WrongKind { name, kind, wanted: O::KIND.into() })
    }
}
