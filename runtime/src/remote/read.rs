//! Finding a host that answers.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::wire::Address;

use super::protocol::{ReadStatus, RemoteRead, RemoteSlice};
use crate::directory::{Lifecycle, ObjectDirectory};
use crate::ids::Position;
use crate::raw_handle::{HandleMode, RawHandle};
use crate::view::DynView;
use crate::{Error, Handle, Keys, Object, Page, lock};

/// What a host says of some keys, and a view that has them.
type Fetched = (ReadStatus, Box<dyn DynView>);

impl<O: Object> Handle<O> {
    /// [`Handle::read_keys`], for a closure that looks only at a page of each range in `keys`. A
    /// remote handle fetches only [that](Object::page).
    pub async fn read_page<R>(
        &self,
        keys: &Keys,
        page: Page,
        read: impl FnOnce(&O) -> R,
    ) -> Result<R, Error> {
        let HandleMode::Remote(_) = self.raw.mode else { return self.read_keys(keys, read).await };
        let (_, view) = fetch_page(&self.raw, keys, page, Position::END).await?;
        Ok(read(&view.typed().object))
    }
}

/// The part of a view that covers `keys`, as it is after this call began.
pub(crate) fn fetch<'a>(
    raw: &'a RawHandle,
    keys: &'a Keys,
    since: Position,
) -> BoxFuture<'a, Result<Fetched, Error>> {
    fetch_page(raw, keys, Page::WHOLE, since)
}

fn fetch_page<'a>(
    raw: &'a RawHandle,
    keys: &'a Keys,
    page: Page,
    since: Position,
) -> BoxFuture<'a, Result<Fetched, Error>> {
    async move {
        let RemoteSlice { status, view } = ask(raw, keys, since, Some(page)).await?;
        // A build must not read a newer value before it knows that it cannot put it back.
        if status.values_version > raw.known_values_version()? {
            raw.runtime.core().look_up(|_| ()).await?;
        }
        let mut slice = (raw.view_type.blank)();
        slice.load(&mut view.into())?;
        Ok((status, slice))
    }
    .boxed()
}

/// Whether `keys` have changed, as of after this call began.
pub(crate) fn check<'a>(
    raw: &'a RawHandle,
    keys: &'a Keys,
    since: Position,
) -> BoxFuture<'a, Result<ReadStatus, Error>> {
    ask(raw, keys, since, None).map(|answer| Ok(answer?.status)).boxed()
}

async fn ask(
    raw: &RawHandle,
    keys: &Keys,
    since: Position,
    page: Option<Page>,
) -> Result<RemoteSlice, Error> {
    let HandleMode::Remote(last_host) = &raw.mode else { return Err(raw.not_hosted()) };
    let core = raw.runtime.core();
    let request = RemoteRead { object: raw.id, keys: keys.clone(), since, page };
    let known = core.settled();
    let mut failures = Vec::new();
    let mut untried: Vec<Address> = lock(last_host).iter().cloned().collect();
    let mut has_looked_up = false;
    loop {
        while let Some(address) = untried.pop() {
            let asked = core.connections.ask(&address, request.clone());
            match core.stopped.run_until_cancelled(asked).await.ok_or(Error::Closed)? {
                Ok(mut answer) => {
                    // The host checked the tail after we asked, so it has all that we knew of.
                    let frontier = &mut answer.status.frontier;
                    *frontier = known.max(*frontier);
                    core.settle(frontier.settled_end());
                    *lock(last_host) = Some(address);
                    return Ok(answer);
                }
                Err(cause) => failures.push((address, cause)),
            }
        }
        if std::mem::replace(&mut has_looked_up, true) {
            break;
        }
        let offers = |directory: &ObjectDirectory| {
            let object = directory.object(raw.id).filter(|object| object.stage == Lifecycle::Live);
            object.map(|object| object.offers.clone())
        };
        untried = core.look_up(offers).await?.ok_or_else(|| Error::Deleted(raw.name.clone()))?;
        untried.retain(|offer| failures.iter().all(|(failed, _)| failed != offer));
    }
    *lock(last_host) = None;
    Err(not_offered(&raw.name, &failures))
}

/// The error for an object whose hosts have each failed for this cause.
pub(crate) fn not_offered(name: &str, failures: &[(Address, String)]) -> Error {
    let causes: Vec<_> =
        failures.iter().map(|(address, why)| format!("{address}: {why}")).collect();
    let cause = if causes.is_empty() { "there is none".into() } else { causes.join("; ") };
    Error::NotOffered { name: name.into(), cause }
}
