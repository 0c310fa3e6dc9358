//! Asking units about streams: how much they hold, and what they are called.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use futures_util::future::try_join_all;

use crate::transport::{CallError, Failure, Routes, UnitClient};
use crate::wire::limits::{MAX_NAME, MAX_NAMES, PAGE};
use crate::wire::{Marks, Measured, Offset, Reply, StreamId, StreamRange, UnitOp, Usage};

/// The streams that have live entries.
#[derive(Default)]
pub struct Census {
    /// Each with one copy of its entries.
    pub streams: BTreeMap<StreamId, Usage>,
    /// Whether some entries may be missing, since a unit has lost them.
    pub is_damaged: bool,
}

/// Moves the start of `ids` past a page. False if that was the last.
fn turn_page<T>(ids: &mut StreamRange, page: &[(StreamId, T)], full: usize) -> bool {
    let last = page.get(full - 1).map(|(last, _)| Bound::Excluded(*last));
    last.map(|last| ids.start = last).is_some()
}

impl UnitClient {
    /// Every page of [`UnitOp::Usage`].
    async fn usage(
        &self,
        mut ids: StreamRange,
    ) -> Result<(Vec<(StreamId, Usage)>, bool), CallError> {
        let (mut streams, mut is_damaged) = (Vec::new(), false);
        loop {
            let page = match self.call(UnitOp::Usage(ids)).await? {
                Reply::Usage(page) => page,
                Reply::Counting => return Err(self.peer.error(Failure::Counting)),
                _ => return self.unexpected(),
            };
            streams.extend_from_slice(&page.streams);
            is_damaged |= page.is_damaged;
            if !turn_page(&mut ids, &page.streams, PAGE) {
                return Ok((streams, is_damaged));
            }
        }
    }

    async fn measure(&self, stream: StreamId, range: Range<Offset>) -> Result<Measured, CallError> {
        match self.call(UnitOp::Measure { stream, range: range.clone() }).await? {
            Reply::Measured(it) if it.end > range.start && it.end <= range.end => Ok(it),
            _ => self.unexpected(),
        }
    }

    /// Every page of [`UnitOp::Names`].
    pub async fn names(&self, mut ids: StreamRange) -> Result<Vec<(StreamId, String)>, CallError> {
        let mut names = Vec::new();
        loop {
            let Reply::Names(page) = self.call(UnitOp::Names(ids)).await? else {
                return self.unexpected();
            };
            let has_more = turn_page(&mut ids, &page, MAX_NAMES);
            names.extend(page);
            if !has_more {
                return Ok(names);
            }
        }
    }

    /// Tells it any number of names, but for those that are too long.
    pub async fn name(&self, names: &[String]) -> Result<(), CallError> {
        for names in names.chunks(MAX_NAMES) {
            let names = names.iter().filter(|name| name.len() <= MAX_NAME).cloned().collect();
            let (Reply::Done | Reply::Confirmed) = self.call(UnitOp::Name(names)).await? else {
                return self.unexpected();
            };
        }
        Ok(())
    }

    /// Has a unit that was given entries and marks by `source` learn their streams' names, and how
    /// far marks may be missing.
    pub async fn take_notes(&self, source: &Self) -> Result<(), CallError> {
        let Marks { log, forgotten, .. } = source.marks(None).await?;
        if forgotten > log {
            self.perform(UnitOp::MarksMissed(forgotten)).await?;
        }
        let names = source.names(StreamRange::new(..)).await?;
        self.name(&Vec::from_iter(names.into_iter().map(|(_, name)| name))).await
    }
}

impl Routes {
    /// The units that count the entries in `range`: the last of each chain there.
    pub fn counters(&self, range: &Range<Offset>) -> impl Iterator<Item = &UnitClient> + use<'_> {
        let chains = self.shares().filter(|(share, _)| share.clip(range).is_some());
        let units = BTreeSet::from_iter(chains.map(|(_, chain)| chain.last().id));
        units.into_iter().map(|unit| self.unit(unit))
    }

    /// Counts some streams, in the whole log.
    pub async fn census(&self, ids: StreamRange) -> Result<Census, CallError> {
        let asks = self.counters(&(Offset(0)..Offset::END)).map(|unit| unit.usage(ids));
        let mut census = Census::default();
        for (streams, is_damaged) in try_join_all(Vec::from_iter(asks)).await? {
            census.is_damaged |= is_damaged;
            for (id, usage) in streams {
                census.streams.entry(id).and_modify(|sum| sum.add(usage)).or_insert(usage);
            }
        }
        Ok(census)
    }

    /// The names that are known of some streams.
    pub async fn names(&self, ids: StreamRange) -> Result<BTreeMap<StreamId, String>, CallError> {
        let asks = self.counters(&(Offset(0)..Offset::END)).map(|unit| unit.names(ids));
        Ok(try_join_all(Vec::from_iter(asks)).await?.into_iter().flatten().collect())
    }

    /// Counts a stream's live entries from the start of a range that is not empty,
    /// and says how far it went, which is above that start.
    pub async fn measure(
        &self,
        stream: StreamId,
        mut range: Range<Offset>,
    ) -> Result<(Option<Usage>, Offset), CallError> {
        loop {
            let asks = self.counters(&range).map(|unit| unit.measure(stream, range.clone()));
            let parts = try_join_all(Vec::from_iter(asks)).await?;
            match parts.into_iter().reduce(Measured::and) {
                None => return Ok((None, range.end)),
                Some(Measured { end, is_uneven: true, .. }) => range.end = end,
                Some(Measured { end, usage, .. }) => return Ok((usage, end)),
            }
        }
    }
}
