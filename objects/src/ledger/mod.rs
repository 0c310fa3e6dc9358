//! A numbered journal with one writer at a time, which another process can fence.

mod reader;
mod view;
mod writer;

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle, Runtime};

pub use self::reader::LedgerReader;
use self::view::{LedgerOp, LedgerOutput, LedgerState, LedgerUpdate, LedgerView};
pub use self::writer::LedgerWriter;

/// Entries that are numbered from zero, as in BookKeeper. They stay in the log, and the view holds
/// only a sparse index. [`Runtime::delete`] frees their space.
///
/// ```no_run
/// # use milonga_objects::{Ledger, LedgerError, Runtime};
/// # async fn example(runtime: Runtime) -> Result<(), LedgerError> {
/// let mut writer = Ledger::create(&runtime, "edits").await?.writer().await?;
/// writer.add("mkdir /a").await?;
///
/// // In the successor.
/// let ledger: Ledger = runtime.open_existing("edits").await?;
/// ledger.recover().await?;
/// let mut edits = ledger.read(..).await?;
/// while let Some((number, edit)) = edits.next().await? {
///     println!("{number}: {edit:?}");
/// }
/// # Ok(())
/// # }
/// ```
pub struct Ledger {
    handle: Handle<LedgerView>,
    types: PhantomData<()>,
}

crate::wrapper!(Ledger, LedgerView);

/// Why a call on a [`Ledger`] failed. A `String` field is the ledger's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LedgerError {
    /// [`Ledger::create`] came second.
    #[error("the ledger {0:?} exists already")]
    Exists(String),
    /// It has a writer, alive or not.
    #[error("the ledger {0:?} has a writer; if that has died, recover the ledger")]
    Busy(String),
    /// It takes no more entries. A writer that gets this has been fenced, and its entry is not there.
    #[error("the ledger {0:?} has been closed")]
    Closed(String),
    /// The runtime failed.
    #[error(transparent)]
    Runtime(#[from] Error),
}

/// A [`Ledger`] at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LedgerStatus {
    /// How many entries are confirmed.
    pub entries: u64,
    /// Their size.
    pub bytes: u64,
    /// Whether a writer has taken it, and has not let it go.
    pub has_writer: bool,
    /// Whether those entries are all that it will ever have.
    pub is_closed: bool,
}

impl LedgerOutput {
    /// The output if the update was accepted, and else why it was not.
    fn accepted_by(self, ledger: &str) -> Result<Self, LedgerError> {
        match self.stage {
            _ if self.accepted => Ok(self),
            LedgerState::Closed => Err(LedgerError::Closed(ledger.into())),
            _ => Err(LedgerError::Busy(ledger.into())),
        }
    }

    fn last_entry(self) -> Option<u64> {
        self.entries.checked_sub(1)
    }
}

impl Ledger {
    /// Makes a ledger, unless one has the name. [`Runtime::open`] makes one or takes the one there.
    pub async fn create(runtime: &Runtime, name: &str) -> Result<Self, LedgerError> {
        let ledger: Self = runtime.open(name).await?;
        match ledger.change(LedgerOp::Create).await {
            Err(LedgerError::Busy(_) | LedgerError::Closed(_)) => {
                Err(LedgerError::Exists(name.into()))
            }
            created => created.map(|_| ledger),
        }
    }

    fn change(&self, change: LedgerOp) -> BoxFuture<'_, Result<LedgerOutput, LedgerError>> {
        Box::pin(async {
            self.handle.update(LedgerUpdate(change)).await?.accepted_by(self.handle.name())
        })
    }

    /// Takes the ledger, until the writer closes it or lets it go, or is fenced. One that is only
    /// dropped still has it.
    pub async fn writer(&self) -> Result<LedgerWriter, LedgerError> {
        let LedgerOutput { stage: LedgerState::Owned(owner), entries, .. } =
            self.change(LedgerOp::Take).await?
        else {
            unreachable!("a ledger that was taken has a writer")
        };
        Ok(LedgerWriter::new(&self.handle, owner, entries)?)
    }

    /// Closes a ledger that has no writer, and gives the number of its last entry.
    pub async fn close(&self) -> Result<Option<u64>, LedgerError> {
        Ok(self.change(LedgerOp::Close(None)).await?.last_entry())
    }

    /// Fences the writer, if there is one, closes the ledger, and gives the number of its last
    /// entry. That is the same for every caller, and no entry above it was or will be acknowledged.
    pub async fn recover(&self) -> Result<Option<u64>, LedgerError> {
        Ok(self.change(LedgerOp::Fence).await?.last_entry())
    }

    /// Its length and its state.
    pub async fn status(&self) -> Result<LedgerStatus, Error> {
        let status = |view: &LedgerView| LedgerStatus {
            entries: view.entries,
            bytes: view.bytes,
            has_writer: matches!(view.stage, LedgerState::Owned(_)),
            is_closed: view.stage == LedgerState::Closed,
        };
        self.handle.read(status).await
    }

    /// The number of the last entry, which is at or above every one that has been acknowledged.
    pub async fn last_confirmed(&self) -> Result<Option<u64>, Error> {
        Ok(self.status().await?.entries.checked_sub(1))
    }

    /// Reads those entries of a range that are confirmed now.
    pub async fn read(&self, range: impl RangeBounds<u64>) -> Result<LedgerReader, Error> {
        let (start, end) = limits(range);
        Ok(LedgerReader::new(self.handle.clone(), start..end.min(self.status().await?.entries)))
    }

    /// Reads a range as its entries are confirmed, until the ledger is closed. It does not poll.
    pub fn follow(&self, range: impl RangeBounds<u64>) -> LedgerReader {
        let (start, end) = limits(range);
        LedgerReader::new(self.handle.clone(), start..end)
    }
}

fn limits(range: impl RangeBounds<u64>) -> (u64, u64) {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => last.saturating_add(1),
        Bound::Excluded(end) => *end,
        Bound::Unbounded => u64::MAX,
    };
    (start, end)
}
