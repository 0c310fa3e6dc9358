//! The trim marks of a log and of its streams.

use std::collections::BTreeMap;

use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Batch, Offset, StreamId};

use super::serving;
use crate::bulk::select;

/// Every trim mark of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct TrimMarks {
    pub(super) log: Offset,
    pub(super) streams: BTreeMap<StreamId, Offset>,
}

impl TrimMarks {
    /// The highest of each mark on any unit that serves.
    pub(super) async fn read(routes: &Routes) -> Result<Self, CallError> {
        let mut marks = Self { log: routes.layout.start(), ..Self::default() };
        for unit in serving(routes) {
            let mut after = None;
            loop {
                let page = routes.unit(unit).marks(after).await?;
                after = page.streams.get(PAGE - 1).map(|(last, _)| *last);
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
        self.streams.retain(|_, mark| *mark > self.log);
    }

    fn raise(&mut self, log: Offset, streams: impl IntoIterator<Item = (StreamId, Offset)>) {
        self.log = self.log.max(log);
        for (stream, mark) in streams {
            self.streams.entry(stream).and_modify(|it| *it = mark.max(*it)).or_insert(mark);
        }
    }

    fn of(&self, stream: StreamId) -> Offset {
        self.streams.get(&stream).map_or(self.log, |mark| self.log.max(*mark))
    }

    /// The entries that these have not dropped.
    pub(super) fn live(&self, batch: &Batch) -> Batch {
        select(batch, |stretch| {
            let mark = stretch.stream_ids().map(|stream| self.of(stream)).min();
            Some(mark.unwrap_or(self.log)..Offset::END)
        })
    }

    /// Whether a trim since `earlier` may have dropped something at or above `offset`.
    pub(super) fn have_passed(&self, offset: Offset, earlier: &Self) -> bool {
        self.log > earlier.log.max(offset)
            || self.streams.iter().any(|(stream, mark)| *mark > earlier.of(*stream).max(offset))
    }
}
