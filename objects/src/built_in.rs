//! Hosting a built-in object whose kind is known only when the program runs.

use std::fmt;

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle, History, Object, ObjectInfo, Open, Runtime, Server};

use crate::streams::{PositionsView, RetentionView};
use crate::{Columns, Counter, Ledger, Locks, LogMap, Map, Namespace, Queue, Register, Set};

/// An object of any kind that this crate has, with the calls that do not depend on its kind or on
/// the types of its keys and values.
///
/// ```no_run
/// # use milonga_objects::{BuiltIn, Error, Runtime};
/// # async fn example(runtime: Runtime) -> Result<(), Error> {
/// for object in runtime.list().await? {
///     if let Some(object) = BuiltIn::open(&runtime, &object).await? {
///         object.checkpoint().await?;
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct BuiltIn(Box<dyn Upkeep>);

impl BuiltIn {
    /// Hosts an object that [`Runtime::list`] gave, or gives none if its kind is not built in.
    pub async fn open(runtime: &Runtime, object: &ObjectInfo) -> Result<Option<Self>, Error> {
        match opener(&object.kind) {
            Some(open) => open(runtime, &object.name).await.map(Some),
            None => Ok(None),
        }
    }

    /// See [`Handle::checkpoint`].
    pub async fn checkpoint(&self) -> Result<(), Error> {
        self.0.checkpoint().await
    }

    /// See [`Server::offer`].
    pub async fn offer(&self, server: &Server) -> Result<(), Error> {
        self.0.offer(server).await
    }

    /// See [`Handle::history`].
    pub async fn history(&self) -> Result<History, Error> {
        self.0.history().await
    }

    /// See [`Handle::keep_history`].
    pub async fn keep_history(&self, history: History) -> Result<(), Error> {
        self.0.keep_history(history).await
    }
}

type Opener = for<'a> fn(&'a Runtime, &'a str) -> BoxFuture<'a, Result<BuiltIn, Error>>;

/// This names every view, so the code that plays each is compiled in this crate.
#[inline(never)]
fn opener(kind: &str) -> Option<Opener> {
    fn of<T: Open>() -> (&'static str, Opener) {
        (T::Object::KIND, open::<T::Object>)
    }
    // A view is the same whatever its keys and values are.
    let kinds = [
        of::<Columns>(),
        of::<Counter>(),
        of::<Ledger>(),
        of::<Locks>(),
        of::<LogMap<(), ()>>(),
        of::<Map<(), ()>>(),
        of::<Namespace>(),
        of::<Queue<()>>(),
        of::<Register<()>>(),
        of::<Set<()>>(),
        of::<Handle<PositionsView>>(),
        of::<Handle<RetentionView>>(),
    ];
    kinds.into_iter().find_map(|(known, open)| (known == kind).then_some(open))
}

fn open<'a, O: Object>(
    runtime: &'a Runtime,
    name: &'a str,
) -> BoxFuture<'a, Result<BuiltIn, Error>> {
    Box::pin(async { Ok(BuiltIn(Box::new(runtime.open_existing::<Handle<O>>(name).await?))) })
}

trait Upkeep: fmt::Debug + Send + Sync {
    fn checkpoint(&self) -> BoxFuture<'_, Result<(), Error>>;
    fn offer<'a>(&'a self, server: &'a Server) -> BoxFuture<'a, Result<(), Error>>;
    fn history(&self) -> BoxFuture<'_, Result<History, Error>>;
    fn keep_history(&self, history: History) -> BoxFuture<'_, Result<(), Error>>;
}

impl<O: Object> Upkeep for Handle<O> {
    fn checkpoint(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(Handle::checkpoint(self))
    }

    fn offer<'a>(&'a self, server: &'a Server) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(server.offer(self))
    }

    fn history(&self) -> BoxFuture<'_, Result<History, Error>> {
        Box::pin(Handle::history(self))
    }

    fn keep_history(&self, history: History) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(Handle::keep_history(self, history))
    }
}
