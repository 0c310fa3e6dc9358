//! Transactions: reads at one snapshot, and writes that are kept until the commit.
//!
//! Views hold one version of each key. A read that finds its key written since the snapshot moves
//! the snapshot up, if all that was read before is still unchanged, and is a conflict if not. So
//! every read that returns is from one state, even in a transaction that will abort.

mod commit;
mod conflict;
mod pending;
mod read;
mod retry;
mod snapshot;
mod turns;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub use self::conflict::Conflict;
use self::pending::PendingUpdates;
pub(crate) use self::turns::Turns;
use crate::ids::Position;
use crate::limits::{MAX_OBJECTS_IN_COMMIT, MAX_RECORD};
use crate::playback::Fork;
use crate::raw_handle::{HandleMode, RawHandle};
use crate::{Error, Handle, Keys, Object, Place, Runtime, encoding};

/// Reads and writes over any objects of one [`Runtime`], which take effect together or not at all.
///
/// Transactions are strictly serializable. Dropping one abandons it, at no cost. After a conflict
/// or a refused write, every call fails, the commit too.
#[must_use = "a transaction changes nothing until it is committed"]
pub struct Transaction {
    runtime: Runtime,
    /// Every read so far is true of the moment before this. None until the first.
    snapshot: Option<Position>,
    parts: SmallVec<[Participant; 1]>,
    /// The bytes of the pending updates.
    size: usize,
    failure: Option<Box<Error>>,
}

/// What a transaction has done with one object.
struct Participant {
    raw: Arc<RawHandle>,
    /// Whether the view has caught up since the transaction began, and is at or past the snapshot.
    is_synced: bool,
    /// A copy of the view at the snapshot, which then cannot move.
    fork: Option<Fork>,
    /// None until the first read.
    reads: Option<Keys>,
    pending: PendingUpdates,
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let objects: Vec<_> = self.parts.iter().map(|part| &part.raw.name).collect();
        f.debug_struct("Transaction").field("objects", &objects).finish_non_exhaustive()
    }
}

impl Runtime {
    /// Begins a transaction. [`Runtime::transact`] also commits it, and retries.
    pub fn begin(&self) -> Transaction {
        Transaction {
            runtime: self.clone(),
            snapshot: None,
            parts: SmallVec::new(),
            size: 0,
            failure: None,
        }
    }
}

impl Transaction {
    /// Reads `keys` of an object, as this transaction's own updates would leave them.
    ///
    /// The closure must look at no other keys. Trust its result only once this has returned it.
    pub async fn read<O: Object, R>(
        &mut self,
        object: &Handle<O>,
        keys: &Keys,
        read: impl FnOnce(&O) -> R,
    ) -> Result<R, Error> {
        let part = self.part(&object.raw)?;
        let Some((needed, updates)) = self.parts[part].pending.bearing_on(keys) else {
            return self.observe(part, keys, read).await;
        };
        let mut draft = self.observe(part, &needed, |view: &O| view.slice(&needed)).await?;
        for update in updates {
            draft.apply(encoding::decode(self.parts[part].pending.bytes(update))?, Place::PENDING);
        }
        Ok(read(&draft))
    }

    /// Reads `keys` of an object, without this transaction's own updates.
    ///
    /// With [`Transaction::pending`], this lets an object read its own writes more cheaply than
    /// [`Transaction::read`] can.
    pub async fn read_without_pending<O: Object, R>(
        &mut self,
        object: &Handle<O>,
        keys: &Keys,
        read: impl FnOnce(&O) -> R,
    ) -> Result<R, Error> {
        let part = self.part(&object.raw)?;
        self.observe(part, keys, read).await
    }

    /// This transaction's updates of an object that may write any of `keys`, in order.
    pub fn pending<O: Object>(
        &mut self,
        object: &Handle<O>,
        keys: &Keys,
    ) -> Result<impl DoubleEndedIterator<Item = Result<O::Update, Error>> + use<'_, O>, Error> {
        let part = self.part(&object.raw)?;
        let updates = self.parts[part].pending.touching(keys);
        let pending = &self.parts[part].pending;
        Ok(updates.into_iter().map(|update| encoding::decode(pending.bytes(update))))
    }

    /// Adds an update, which is applied if the transaction commits. The object need not be hosted.
    pub fn write<O: Object>(&mut self, object: &Handle<O>, update: O::Update) -> Result<(), Error> {
        let result = self.part(&object.raw).and_then(|part| {
            object.raw.check_values_version()?;
            self.size += self.parts[part].pending.push::<O>(&update, object.raw.values_version)?;
            if self.size > MAX_RECORD { Err(Error::TooLarge(self.size)) } else { Ok(()) }
        });
        result.map_err(|error| self.abort(error))
    }

    /// Makes every later call fail with `error`, the commit too, and returns the first such error.
    ///
    /// An object calls this when it cannot even build an update, so that a caller who overlooks the
    /// error does not commit the rest.
    pub fn abort(&mut self, error: Error) -> Error {
        Error::clone(self.failure.get_or_insert_with(|| Box::new(error)))
    }

    #[inline]
    fn part(&mut self, raw: &Arc<RawHandle>) -> Result<usize, Error> {
        let known = self.parts.iter().position(|part| Arc::ptr_eq(&part.raw, raw));
        known.filter(|_| self.failure.is_none()).map_or_else(|| self.admit(raw), Ok)
    }

    fn admit(&mut self, raw: &Arc<RawHandle>) -> Result<usize, Error> {
        if let Some(failure) = &self.failure {
            return Err(Error::clone(failure));
        }
        if !Arc::ptr_eq(raw.runtime.core(), self.runtime.core()) {
            return Err(Error::OtherRuntime(raw.name.clone()));
        }
        if let HandleMode::Past(_) = raw.mode {
            return Err(raw.not_hosted());
        }
        if let Some(at) = self.parts.iter().position(|part| part.raw.id == raw.id) {
            let part = &mut self.parts[at];
            // Two handles of one object may have different views, each of its own type.
            (part.raw, part.is_synced) = (raw.clone(), false);
            return Ok(at);
        }
        if self.parts.len() == MAX_OBJECTS_IN_COMMIT {
            return Err(Error::TooManyObjects);
        }
        let pending = PendingUpdates::default();
        self.parts.push(Participant {
            raw: raw.clone(),
            is_synced: false,
            fork: None,
            reads: None,
            pending,
        });
        Ok(self.parts.len() - 1)
    }
}
