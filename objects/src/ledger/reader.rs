//! Reading a ledger's entries from the log.

use std::ops::Range;

use futures_util::future::BoxFuture;
use milonga_runtime::{Error, Handle, Replay};

use super::view::{EntryPlace, LedgerOp, LedgerState, LedgerUpdate, LedgerView, Owner};

/// Gives a range of a [`Ledger`](super::Ledger)'s entries, in order. It reads ahead.
#[derive(Debug)]
pub struct LedgerReader {
    handle: Handle<LedgerView>,
    wanted: Range<u64>,
    scan: Option<LedgerScan>,
}

#[derive(Debug)]
struct LedgerScan {
    updates: Replay<LedgerView>,
    /// The entries up to `end` are confirmed, and are this writer's.
    owner: Owner,
    end: u64,
}

impl LedgerReader {
    pub(super) fn new(handle: Handle<LedgerView>, wanted: Range<u64>) -> Self {
        Self { handle, wanted, scan: None }
    }

    /// The next entry and its number, or none at the end of the range or of a closed ledger. Its
    /// future can be dropped without missing one.
    pub async fn next(&mut self) -> Result<Option<(u64, Vec<u8>)>, Error> {
        let number = self.wanted.start;
        if self.wanted.is_empty() {
            return Ok(None);
        }
        let scan = match &mut self.scan {
            Some(scan) if number < scan.end => scan,
            scan => {
                let Some((EntryPlace(_, owner, place), end)) = locate(&self.handle, number).await?
                else {
                    return Ok(None);
                };
                let updates =
                    scan.take().map_or_else(|| self.handle.replay(place), |it| it.updates);
                scan.insert(LedgerScan { updates, owner, end })
            }
        };
        // The first time that the tail is met, it may be one from before the entry was confirmed.
        let mut tails = 0;
        while tails < 2 {
            match scan.updates.next().await? {
                // A copy that was not applied has the same bytes, if it has the writer and the number.
                Some(LedgerUpdate(LedgerOp::Add(by, at, entry)))
                    if (by, at) == (scan.owner, number) =>
                {
                    self.wanted.start += 1;
                    return Ok(Some((number, entry.0)));
                }
                Some(_) => {}
                None => tails += 1,
            }
        }
        Err(Error::Decode(format!("the log lacks entry {number} of {:?}", self.handle.name())))
    }
}

/// Waits until the entry is confirmed, or the ledger is closed without it.
fn locate(
    handle: &Handle<LedgerView>,
    entry: u64,
) -> BoxFuture<'_, Result<Option<(EntryPlace, u64)>, Error>> {
    let find = move |view: &LedgerView| {
        let stretch = view.stretch_of(entry);
        (stretch.is_some() || view.stage == LedgerState::Closed).then_some(stretch)
    };
    // What is confirmed stays so, and needs no check of the tail.
    Box::pin(async move {
        match handle.read_stale(find)? {
            Some(found) => Ok(found),
            None => handle.wait_for(find).await,
        }
    })
}
