//! Reading what is final: entries come from the last unit, while the others say what they lack.
//!
//! What they have said is remembered for the epoch, so most reads are one call. That they hold
//! *something* is enough, since the last unit is given only what they took.

use std::ops::Range;
use std::sync::{MutexGuard, PoisonError};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join, try_join_all};
use rangemap::RangeSet;

use super::ChainClient;
use crate::transport::{CallError, Failure, Found, UnitClient};
use crate::wire::{Offset, Page, Refusal, Scan, Stamp, Stretch, Wait, WriteMode};

/// How far beyond an offset the other units are asked, for a caller that reads in rising order.
const LOOK_AHEAD: usize = 4096;
/// Each hole adds a range to what is remembered. Past this many it is all asked for again.
const MAX_REMEMBERED: usize = 16 << 10;

impl ChainClient {
    fn upstream(&self) -> &[UnitClient] {
        &self.units[..self.units.len() - 1]
    }

    fn remembered(&self) -> MutexGuard<'_, RangeSet<Offset>> {
        self.held_upstream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_held_upstream(&self, range: &Range<Offset>) -> bool {
        self.upstream().is_empty()
            || range.is_empty()
            || self.remembered().get(&range.start).is_some_and(|held| held.end >= range.end)
    }

    /// What each unit before the last lacks, head first.
    async fn ask_upstream(&self, scan: Scan) -> Result<Vec<Page>, CallError> {
        let ask = |unit| UnitClient::scan(unit, Scan { bytes: 0, ..scan.clone() });
        let pages = try_join_all(self.upstream().iter().map(ask)).await?;
        let end = pages.iter().map(|page| page.end).fold(scan.range.end, Offset::min);
        // Below a stream's mark a page says nothing, though other entries there may be in flight.
        let start = pages.iter().map(|page| page.trimmed).fold(scan.range.start, Offset::max);
        let gaps = RangeSet::from_iter(pages.iter().flat_map(|page| page.gaps.iter().cloned()));
        let mut remembered = self.remembered();
        if remembered.len() > MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.extend(gaps.gaps(&(start.min(end)..end)));
        Ok(pages)
    }

    /// Asks the other units and the last one: in parallel, unless `from` is below the base.
    ///
    /// There the head may have lost an entry. If the last unit's copy is then damaged, junk takes
    /// its place, and the head's word for that junk must not vouch for the entry.
    async fn in_safe_order<U: Future, L: Future>(
        &self,
        from: Offset,
        upstream: U,
        last: L,
    ) -> (U::Output, L::Output) {
        match from < self.layout.base {
            true => (upstream.await, last.await),
            false => join(upstream, last).await,
        }
    }

    /// The last unit's page of this chain's offsets, with the gaps of every unit. Its entries
    /// outside those are final.
    pub fn scan(&self, scan: Scan) -> BoxFuture<'_, Result<Page, CallError>> {
        async move {
            let upstream = async {
                match self.is_held_upstream(&scan.range) {
                    true => Ok(Vec::new()),
                    false => self.ask_upstream(scan.clone()).await,
                }
            };
            let last = self.last().scan(scan.clone());
            let (upstream, page) = self.in_safe_order(scan.range.start, upstream, last).await;
            let (upstream, mut page) = (upstream?, page?);
            let head = if self.upstream().is_empty() { Some(&page) } else { upstream.first() };
            let abandoned = head.map(|head| self.abandoned(head, &page));
            let share = self.share();
            let own = |ranges: Vec<_>| ranges.into_iter().flat_map(|range| share.within(range));
            page.clear.extend(own(abandoned.unwrap_or_default()));
            for Page { gaps, clear, end, trimmed, .. } in upstream {
                page.gaps.extend(gaps);
                page.clear.extend(clear);
                (page.end, page.trimmed) = (page.end.min(end), page.trimmed.max(trimmed));
            }
            // A unit can be in several chains.
            (page.gaps, page.omitted) = (own(page.gaps).collect(), own(page.omitted).collect());
            let is_own = |it: Stretch| share.within(it.offsets()).next() == Some(it.offsets());
            if !page.batch.stretches().all(is_own) {
                page.batch = page.batch.select(|stretch| share.within(stretch.offsets()));
            }
            Ok(page)
        }
        .boxed()
    }

    /// The holes that can only become junk: below the base a head takes no data.
    fn abandoned(&self, head: &Page, last: &Page) -> Vec<Range<Offset>> {
        let [at_head, at_last] = [head, last].map(|page| {
            let sure = page.unsure_below..self.layout.base;
            let gaps = page.gaps.iter().map(|gap| gap.start.max(sure.start)..gap.end.min(sure.end));
            RangeSet::from_iter(gaps.filter(|gap| !gap.is_empty()))
        });
        at_head.intersection(&at_last).collect()
    }

    /// Reads one entry. If the last unit's copy is damaged, reads another and repairs it.
    ///
    /// An evicted unit does not know that it is, and lacks what was appended since. So its
    /// "unwritten" counts only with the whole chain's word that the epoch stands.
    pub async fn read(&self, offset: Offset, wait: Wait) -> Result<Found, CallError> {
        // The rest are boxed, so that the rare paths do not enlarge every read's future.
        let found = match self.is_held_upstream(&(offset..offset.next())) {
            true => self.last().read(offset, wait).await,
            false => self.read_and_ask_upstream(offset, wait).await,
        };
        match found {
            Ok(Found::Unwritten) => Box::pin(self.confirm()).await.map(|()| Found::Unwritten),
            Err(error) if error.is(&Refusal::Corrupt) => {
                Ok(self.repair(offset).await?.map_or(Found::Trimmed, Found::Entry))
            }
            result => result,
        }
    }

    pub(super) fn read_and_ask_upstream(
        &self,
        offset: Offset,
        wait: Wait,
    ) -> BoxFuture<'_, Result<Found, CallError>> {
        async move {
            let below = Offset(0)..offset.next();
            let unknown = self.remembered().gaps(&below).last().map_or(offset, |gap| gap.start);
            let range = unknown..offset.plus(LOOK_AHEAD);
            let ask = self.ask_upstream(Scan { awaited: offset, wait, ..Scan::new(range, 0) });
            let (asked, found) =
                self.in_safe_order(offset, ask, self.last().read(offset, wait)).await;
            if let Ok(Found::Entry(entry)) = &found
                && !asked?.iter().all(|page| has(page, offset))
                && !self.finish_upstream(offset, entry.stamp).await?
            {
                return Ok(Found::Trimmed);
            }
            found
        }
        .boxed()
    }

    /// Waits until the other units hold an entry that the last one does. False if it is trimmed.
    async fn finish_upstream(&self, offset: Offset, stamp: Stamp) -> Result<bool, CallError> {
        for unit in self.upstream() {
            let mut found = unit.verify(offset).await;
            if let Ok(Found::Unwritten) = found {
                // Its doubt was ended while the last unit's copy could not be read.
                let (range, target) = (offset..offset.next(), std::slice::from_ref(unit));
                self.last().copy_parts(range, target, WriteMode::Copy, self.layout.parts).await?;
                found = unit.verify(offset).await;
            }
            match found {
                Ok(Found::Entry((held, _))) if held == stamp => {}
                Ok(Found::Trimmed) => return Ok(false),
                Ok(_) => return Err(unit.peer.error(Failure::Unexpected)),
                Err(error) if error.is(&Refusal::Corrupt) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

/// Whether a page that starts at or below `offset` shows that its unit does not lack it.
fn has(page: &Page, offset: Offset) -> bool {
    offset < page.end && !page.gaps.iter().any(|gap| gap.contains(&offset))
}
