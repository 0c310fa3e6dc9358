//! The trim marks of a log and of its streams.

use std::collections::BTreeMap;

use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Batch, Offset, StreamId};

use super::notes::StreamNotes;
use super::serving;
use crate::bulk::select;

/// Every trim mark of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TrimMarks {
    pub(super) log: Offset,
    pub(super) streams: BTreeMap<StreamId, Offset>,
    pub(super) notes: StreamNotes,
}

impl TrimMarks {
    /// All that a backup says of a log's streams.
    pub(super) async fn read(routes: &Routes) -> Result<Self, CallError> {
        let marks = Self::read_known(routes).await?;
        Ok(Self { notes: StreamNotes::read(routes, marks.notes.forgotten).await?, ..marks })
    }

    /// The highest of each mark on any unit that serves, and of those that are forgotten.
    pub(super) async fn read_known(routes: &Routes) -> Result<Self, CallError> {
        let mut marks = Self { log: routes.layout.start(), ..Self::default() };
        for unit in serving(routes) {
            let mut after = None;
            loop {
                let page = routes.unit(unit).marks(after).await?;
                after = page.streams.get(PAGE - 1).map(|(last, _)| *last);
                marks.notes.forgotten = marks.notes.forgotten.max(page.forgotten);
                marks.raise(page.log, page.streams);
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(marks)
    }

    /// Keeps the higher of each mark. One that was seen once must stay, since entries were left
    /// out on its word, and a trim that reached only a unit that is since lost is not seen again.
    pub(super) fn merge(&mut self, other: Self) {
        self.raise(other.log, other.streams);
        self.notes.merge(other.notes);
        self.streams.retain(|_, mark| *mark > self.log);
    }

    fn raise(&mut self, log: Offset, streams: impl IntoIterator<Item = (StreamId, Offset)>) {
        self.log = self.log.max(log);
        for (stream, mark) in streams {
            self.streams.entry(stream).and_modify(|it| *it = mark.max(*it)).or_insert(mark);
        }
    }

    pub(super) fn of(&self, stream: StreamId) -> Offset {
        let known = self.streams.get(&stream).copied().unwrap_or_default();
        known.max(self.log).max(self.notes.mark_of(stream))
    }

    /// The entries that these have not dropped.
    pub(super) fn live(&self, batch: &Batch) -> Batch {
        select(batch, |stretch| {
            let mark = stretch.stream_ids().map(|stream| self.of(stream)).min();
            Some(mark.unwrap_or_else(|| self.of(StreamId::NONE))..Offset::END)
        })
    }

    /// Whether a trim since `earlier` may have dropped something at or above `offset`.
    pub(super) fn have_passed(&self, offset: Offset, earlier: &Self) -> bool {
        self.notes.forgotten > offset || self.are_known_to_have_passed(offset, earlier)
    }

    /// The same, by the marks that are not forgotten.
    pub(super) fn are_known_to_have_passed(&self, offset: Offset, earlier: &Self) -> bool {
        self.log > earlier.log.max(offset)
            || self.streams.iter().any(|(stream, mark)| *mark > earlier.of(*stream).max(offset))
    }
}
