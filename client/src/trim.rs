//! Raising and reading trim marks.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, View};
use milonga_protocol::wire::{Offset, StreamId, UnitOp};
use tokio::time::Instant;

use crate::retry::Setback;
use crate::settle::settle;
use crate::{Client, Error, tail};

/// Where a stream begins.
pub(crate) struct Start {
    /// Its trim mark or the log's, whichever is higher.
    pub(crate) mark: Offset,
    /// Its oldest entry that is kept.
    pub(crate) first: Option<Offset>,
}

impl Start {
    pub(crate) async fn of(client: &Client, stream: StreamId) -> Result<Self, Error> {
        let mut mark = Offset(0);
        loop {
            match client.read_stream(stream, Some(mark)).next().await {
                Ok(entry) => return Ok(Self { mark, first: entry.map(|entry| entry.offset) }),
                Err(Error::Trimmed { below }) => mark = below,
                Err(error) => return Err(error),
            }
        }
    }
}

/// The mark of a stream that has no entries, or none if it has some.
pub(crate) async fn mark_if_empty(
    client: &Client,
    stream: StreamId,
) -> Result<Option<Offset>, Error> {
    match Start::of(client, stream).await {
        Ok(Start { mark, first }) => Ok(first.is_none().then_some(mark)),
        // A trim is the way to be rid of a damaged entry, and of a hole with no room for its junk.
        Err(Error::Corrupt(_) | Error::Full) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Settles the offset before `below`. No later base can then be lower than `below`, so the trim
/// mark can never hide an entry that is appended afterwards.
pub(crate) async fn prepare(
    view: &View,
    below: Offset,
    hole_timeout: Duration,
) -> Result<(), Setback> {
    let tail = tail::check(view).await?;
    if below > tail {
        return Err(Error::BeyondTail { offset: below, tail }.into());
    }
    if let Some(last) = below.0.checked_sub(1).map(Offset).filter(|last| *last >= view.layout.base)
    {
        match settle(view, last, Instant::now() + hole_timeout).await {
            // A damaged entry is settled too, and trimming is the way to be rid of it.
            Err(error) if !error.is(&milonga_protocol::wire::Refusal::Corrupt) => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(())
}

/// Raises the mark on every unit of every chain, heads first, so that what a chain's last unit
/// calls trimmed stays trimmed if that unit is lost.
pub(crate) async fn raise(
    view: &View,
    stream: Option<StreamId>,
    below: Offset,
) -> Result<(), Setback> {
    let mut done = BTreeSet::new();
    for place in 0.. {
        let units: Vec<_> =
            view.layout.shares().filter_map(|share| share.chain.holders().nth(place)).collect();
        if units.is_empty() {
            break;
        }
        let units = units.into_iter().filter(|unit| done.insert(*unit));
        try_join_all(units.map(|unit| view.unit(unit).perform(UnitOp::Trim { stream, below })))
            .await?;
    }
    Ok(())
}

/// The highest mark, of the log or of `stream`, that any unit which serves `offset` has.
pub(crate) async fn mark_at(
    view: &View,
    stream: Option<StreamId>,
    offset: Offset,
) -> Result<Offset, CallError> {
    let units = view.chain(offset).map_or(&[][..], |chain| chain.units());
    let pages = try_join_all(units.iter().map(|unit| unit.list(offset..offset, stream))).await?;
    Ok(pages.iter().map(|page| page.trimmed).fold(view.layout.start(), Offset::max))
}
