//! Reading a ledger's entries from the log.

use std::ops::Range;

use milonga_runtime::{Error, Handle, Replay};

use super::view::{Book, Change, Mark, Owner, Stage, Update};

/// Gives a range of a [`Ledger`](super::Ledger)'s entries, in order. It reads ahead.
#[derive(Debug)]
pub struct LedgerReader {
    handle: Handle<Book>,
    wanted: Range<u64>,
    scan: Option<Scan>,
}

#[derive(Debug)]
struct Scan {
    updates: Replay<Book>,
    /// The entries up to `end` are confirmed, and are this writer's.
    owner: Owner,
    end: u64,
}

impl LedgerReader {
    pub(super) fn new(handle: Handle<Book>, wanted: Range<u64>) -> Self {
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
                let Some((Mark(_, owner, place), end)) = locate(&self.handle, number).await? else {
                    return Ok(None);
                };
                let updates =
                    scan.take().map_or_else(|| self.handle.replay(place), |it| it.updates);
                scan.insert(Scan { updates, owner, end })
            }
        };
        // The first time that the tail is met, it may be one from before the entry was confirmed.
        let mut tails = 0;
        while tails < 2 {
            match scan.updates.next().await? {
                // A copy that was not applied has the same bytes, if it has the writer and the number.
                Some(Update(Change::Add(by, at, entry))) if (by, at) == (scan.owner, number) => {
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
async fn locate(handle: &Handle<Book>, entry: u64) -> Result<Option<(Mark, u64)>, Error> {
    let find = |book: &Book| {
        let stretch = book.stretch_of(entry);
        (stretch.is_some() || book.stage == Stage::Closed).then_some(stretch)
    };
    // What is confirmed stays so, and needs no check of the tail.
    match handle.read_stale(find)? {
        Some(found) => Ok(found),
        None => handle.wait_for(find).await,
    }
}
