//! Starting and closing a runtime, and listing and deleting its objects.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::{Client, Offset};
use tokio_util::sync::DropGuard;

use crate::core::RuntimeCore;
use crate::directory::{ObjectDirectory, ObjectMetadata};
use crate::ids::ObjectId;
use crate::replica::ReplicaHandle;
use crate::tail::pinned_tail;
use crate::{Config, Error, delete, placeholder};

/// An object, as [`Runtime::list`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// Its name.
    pub name: String,
    /// Its [`Object::KIND`](crate::Object::KIND).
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
    core: Arc<RuntimeCore>,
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
        let core = RuntimeCore::new(client, config);
        let (directory, close) = (core.directory(), core.closing.clone().drop_guard());
        Self(Arc::new(Inner { core, directory, _close: close }))
    }

    /// The log beneath.
    pub fn client(&self) -> &Client {
        &self.core().client
    }

    pub(crate) fn core(&self) -> &Arc<RuntimeCore> {
        &self.0.core
    }

    pub(crate) fn directory(&self) -> &ReplicaHandle {
        &self.0.directory
    }

    /// Reads what this runtime has heard of the object, if it is in the directory.
    pub(crate) fn known<R>(
        &self,
        id: ObjectId,
        read: impl FnOnce(&ObjectMetadata) -> R,
    ) -> Result<Option<R>, Error> {
        self.0.directory.read(|directory: &ObjectDirectory| directory.object(id).map(read))
    }

    /// An offset for [`Runtime::open_at`] that is above everything done before this call.
    pub async fn now(&self) -> Result<Offset, Error> {
        pinned_tail(self.client()).await
    }

    /// Every object, in the order of their names' bytes.
    pub async fn list(&self) -> Result<Vec<ObjectInfo>, Error> {
        list(self.core()).await
    }

    /// Deletes an object of any kind, with its history, and frees its space. If it has
    /// [leases](crate::grants_leases), this call and any that would create its successor wait until
    /// those have run out.
    ///
    /// From then on its handles fail with [`Error::Deleted`], in every process, and a transaction
    /// that read it aborts.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        delete(self.core(), name).await
    }

    /// Ends with the error of the next update that the log does not take. Claims and renewals of
    /// leases are tried again for as long as that lasts, so this is how a program can say why they wait.
    pub async fn next_failure(&self) -> Error {
        self.core().pipeline.next_failure().await
    }

    /// Writes the checkpoints that are due, finishes the appends and ordered updates in flight, and
    /// ends every handle of this runtime and its clones.
    pub async fn close(&self) {
        self.core().closing.cancel();
        self.core().closed.cancelled().await;
    }
}

fn list(core: &Arc<RuntimeCore>) -> BoxFuture<'_, Result<Vec<ObjectInfo>, Error>> {
    core.look_up(|all| {
        all.live().map(ObjectMetadata::info).filter(|it| !it.is_internal()).collect()
    })
    .boxed()
}

fn delete<'a>(core: &'a Arc<RuntimeCore>, name: &'a str) -> BoxFuture<'a, Result<(), Error>> {
    async move {
        let done = match core.find(name).await?.0 {
            Some(object) => placeholder::retire(core, object).await?,
            None => false,
        };
        delete::sweep_or_warn(core).await;
        if done { Ok(()) } else { Err(Error::NotFound(name.into())) }
    }
    .boxed()
}
