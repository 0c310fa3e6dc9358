//! Opening objects.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::Offset;

use crate::core::RuntimeCore;
use crate::directory::{DirectoryUpdate, ObjectMetadata, PLACEHOLDER};
use crate::error::DIRECTORY_NAME;
use crate::ids::{ObjectId, Position};
use crate::key_type::DynKeyType;
use crate::raw_handle::{HandleMode, RawHandle};
use crate::replica::{ReplicaHandle, ReplicaRole};
use crate::view::ViewType;
use crate::{Error, Handle, Open, Runtime, delete, placeholder, remote};

/// Which of the calls below it is.
#[derive(Clone, Copy)]
enum OpenMode {
    HostOrCreate,
    HostExisting,
    ChangeKeyType,
    Remote,
    Offered,
    At(Offset),
}

impl Runtime {
    /// Hosts an object, which is created if there is none of that name.
    ///
    /// Its view is built here, and follows the log until [a while](crate::Config::keep_views_for)
    /// after its last handle is dropped.
    pub async fn open<T: Open>(&self, name: &str) -> Result<T, Error> {
        self.open_as::<T>(name, OpenMode::HostOrCreate).await.map(wrap)
    }

    /// Hosts an object, or fails with [`Error::NotFound`].
    pub async fn open_existing<T: Open>(&self, name: &str) -> Result<T, Error> {
        self.open_as::<T>(name, OpenMode::HostExisting).await.map(wrap)
    }

    /// Hosts an object, and makes the type of `T`'s keys its own from now on. That fails with
    /// [`Error::WrongKeyType`] unless every key that it has is of that type.
    pub async fn change_key_type<T: Open>(&self, name: &str) -> Result<T, Error> {
        self.open_as::<T>(name, OpenMode::ChangeKeyType).await.map(wrap)
    }

    /// Opens an object, which is created if need be, without hosting it.
    ///
    /// The handle can write, and it reads from a process that [offers](crate::Server::offer) the
    /// object. Only a host writes checkpoints, so an object needs one now and then.
    pub async fn open_remote<T: Open>(&self, name: &str) -> Result<T, Error> {
        self.open_as::<T>(name, OpenMode::Remote).await.map(wrap)
    }

    /// [`Runtime::open_remote`], for an object that exists and that some process has offered. It
    /// fails with [`Error::NotFound`] or [`Error::NotOffered`] otherwise, and writes nothing.
    pub async fn open_offered<T: Open>(&self, name: &str) -> Result<T, Error> {
        self.open_as::<T>(name, OpenMode::Offered).await.map(wrap)
    }

    /// A read-only view of an object as it was when `offset` was the log's next.
    ///
    /// Views at one offset are consistent with each other. How far back they can go depends on the
    /// object's [`History`](crate::History).
    pub async fn open_at<T: Open>(&self, name: &str, offset: Offset) -> Result<T, Error> {
        self.open_as::<T>(name, OpenMode::At(offset)).await.map(wrap)
    }

    fn open_as<'a, T: Open>(&'a self, name: &'a str, mode: OpenMode) -> Opening<'a> {
        open(self, name, mode, ViewType::of::<T::Object>(), T::key_type().map(DynKeyType::new))
    }
}

type Opening<'a> = BoxFuture<'a, Result<Arc<RawHandle>, Error>>;

fn wrap<T: Open>(raw: Arc<RawHandle>) -> T {
    T::from_handle(Handle::new(raw))
}

fn open<'a>(
    runtime: &'a Runtime,
    name: &'a str,
    mode: OpenMode,
    view_type: ViewType,
    key_type: Option<DynKeyType>,
) -> Opening<'a> {
    async move {
        let (core, kind) = (runtime.core(), view_type.kind);
        let may_create = matches!(mode, OpenMode::HostOrCreate | OpenMode::Remote);
        let found = match may_create {
            true => Some(find_or_create(core, name, view_type).await?),
            false => core.find(name).await?.0,
        };
        let id = match found.filter(|object| object.kind != PLACEHOLDER) {
            None => return Err(Error::NotFound(name.into())),
            Some(ObjectMetadata { name, kind: stored, .. }) if stored != kind => {
                return Err(Error::WrongKind { name, kind: stored, wanted: kind.into() });
            }
            Some(object) if matches!(mode, OpenMode::Offered) && object.offers.is_empty() => {
                return Err(remote::not_offered(name, &[]));
            }
            Some(object) => object.id,
        };
        let handle_mode = match mode {
            OpenMode::Remote | OpenMode::Offered => HandleMode::Remote(Default::default()),
            OpenMode::At(offset) => {
                core.client.pin(offset).await?;
                if offset <= id.born {
                    return Err(Error::NotFound(name.into()));
                }
                let past = ReplicaRole::Past(Position::first_at(offset), view_type);
                HandleMode::Past(host(core, id, name, past).await?)
            }
            _ => HandleMode::Hosted(host(core, id, name, ReplicaRole::Host(view_type)).await?),
        };
        let (runtime, name) = (runtime.clone(), name.into());
        let raw = RawHandle { runtime, id, name, view_type, mode: handle_mode, values_version: 0 };
        match (key_type, mode) {
            (None, _) => {}
            (Some(keys), OpenMode::ChangeKeyType) => keys.impose(&raw).await?,
            // Only a call that could have created the object may record the type of its keys.
            (Some(keys), _) => keys.check(&raw, may_create).await?,
        }
        Ok(Arc::new(raw))
    }
    .boxed()
}

async fn find_or_create(
    core: &Arc<RuntimeCore>,
    name: &str,
    ViewType { kind, creation, .. }: ViewType,
) -> Result<ObjectMetadata, Error> {
    loop {
        let object = match core.find(name).await? {
            (Some(object), _) => object,
            (None, is_founded) => {
                let create = DirectoryUpdate::Create {
                    name: name.into(),
                    kind: kind.into(),
                    first: !is_founded,
                };
                let created = core.change_directory_as(creation, create).await;
                created
                    .map_err(Error::harmless)?
                    .ok_or_else(|| Error::Lost(DIRECTORY_NAME.into()))?
            }
        };
        if object.kind != PLACEHOLDER {
            return Ok(object);
        }
        placeholder::free_name(core, name).await.map_err(Error::harmless)?;
        delete::sweep_or_warn(core).await;
    }
}

async fn host(
    core: &Arc<RuntimeCore>,
    id: ObjectId,
    name: &str,
    role: ReplicaRole,
) -> Result<Arc<ReplicaHandle>, Error> {
    let replica = core.replica(id, name, role);
    replica.sync().await?;
    replica.check_view().map(|()| replica)
}
