//! Reaching an object through a process that offers it, which takes no longer for a large one.

use milonga_objects::{Error, Open, Runtime};

/// Makes a call through a host that offers the object. None if there is no such object, or no host
/// gave an answer: the call was then not done, and is for the command to make in a view of its own.
pub(super) async fn try_host<T: Open, R>(
    runtime: &Runtime,
    name: &str,
    call: impl AsyncFnOnce(T) -> Result<R, Error>,
) -> Result<Option<R>, Error> {
    match async { call(runtime.open_offered(name).await?).await }.await {
        Err(Error::NotOffered { .. } | Error::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Reads an object that exists, through a host if one answers.
pub(super) async fn read<T: Open, R>(
    runtime: &Runtime,
    name: &str,
    read: impl AsyncFn(T) -> Result<R, Error>,
) -> Result<R, Error> {
    match try_host(runtime, name, &read).await? {
        Some(found) => Ok(found),
        None => read(runtime.open_existing(name).await?).await,
    }
}
