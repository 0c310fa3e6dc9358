//! What the chains have from the start of a range.

use std::ops::Range;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{ChainClient, Routes};
use milonga_protocol::wire::limits::MAX_PAGE_BYTES;
use milonga_protocol::wire::{Batch, Offset, Page, PartLimits, Scan, Wait};
use rangemap::RangeSet;

use crate::Error;
use crate::retry::AttemptError;

/// The most bytes that all chains together are asked for.
const MAX_SURVEY_BYTES: u32 = 16 << 20;

/// How much a reader asks of each chain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// They grow while it is behind.
    pub(super) bytes: u32,
    /// Whether one block makes a good page. A unit's other shards would then read in vain.
    is_one_block: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { bytes: 32 << 10, is_one_block: false }
    }
}

impl Window {
    /// Where a page that starts at `from` ends at the latest.
    pub(super) fn end_from(&self, from: Offset, limits: PartLimits) -> Offset {
        if self.is_one_block { limits.block_end(from) } else { Offset::END }
    }

    /// Learns from what a survey of `range` gave.
    pub(super) fn adapt(&mut self, survey: &Survey, range: &Range<Offset>, limits: PartLimits) {
        let given: usize = survey.batches.iter().map(|batch| batch.body.len()).sum();
        let of_a_block = given * limits.block as usize / survey.end.since(range.start).max(1);
        self.is_one_block = of_a_block >= MAX_PAGE_BYTES as usize / 8 || !survey.omitted.is_empty();
        let bytes = match survey.end < range.end {
            true => self.bytes * 4,
            false => self.bytes.min(u32::try_from(given * 4).unwrap_or(u32::MAX)),
        };
        self.bytes = bytes.clamp(Self::default().bytes, MAX_PAGE_BYTES);
    }
}

pub(super) struct Survey {
    /// Their entries are final, but for those in `gaps`.
    pub(super) batches: Vec<Batch>,
    /// Offsets that some unit lacks, and those that must be read by themselves. Neither has any
    /// that is known not to be the reader's.
    pub(super) gaps: RangeSet<Offset>,
    pub(super) omitted: RangeSet<Offset>,
    /// It says nothing from here on.
    pub(super) end: Offset,
    /// Whether its units may have forgotten a trim that took some of the reader's entries.
    pub(super) may_be_overtaken: bool,
}

impl Survey {
    /// Asks every chain of a range within one extent. `clear` is known not to be the reader's.
    ///
    /// With `first`, the chain of that offset is asked alone, and the others only if the
    /// backpointers there do not rule them out.
    pub(super) async fn take(
        routes: &Routes,
        scan: Scan,
        clear: Range<Offset>,
        first: Option<Offset>,
    ) -> Result<Self, AttemptError> {
        let shares = routes.shares().filter(|(share, _)| share.clip(&scan.range).is_some());
        let mut chains = Vec::from_iter(shares.map(|(_, chain)| chain));
        let bytes = scan.bytes.min(MAX_SURVEY_BYTES / chains.len().max(1) as u32);
        let ask = |chain| {
            let wait = if ChainClient::share(chain).contains(scan.awaited) {
                scan.wait
            } else {
                Wait::NONE
            };
            chain.scan(Scan { bytes, wait, ..scan.clone() })
        };
        let mut pages = Vec::new();
        let is_first = |chain: &&ChainClient| first.is_some_and(|it| chain.share().contains(it));
        if let Some(place) = chains.iter().position(is_first).filter(|_| chains.len() > 1) {
            let chain = chains.remove(place);
            let page = ask(chain).await?;
            let (share, range) = (chain.share(), scan.range.start..page.end);
            let is_own = |it: Range<Offset>| share.within(it.clone()).next() == Some(it);
            if RangeSet::from_iter(page.clear.iter().cloned()).gaps(&range).all(is_own) {
                chains.clear();
            }
            pages.push(page);
        }
        pages.extend(try_join_all(chains.into_iter().map(ask)).await?);
        // A follower has missed nothing if its stream had nothing where the trim has passed.
        let missed = |below| {
            let clear = pages.iter().flat_map(|page| page.clear.iter().cloned());
            first.is_none()
                || RangeSet::from_iter(clear).gaps(&(scan.range.start..below)).next().is_some()
        };
        let overtakes = |below: &Offset| *below > scan.range.start && missed(*below);
        if let Some(below) = pages.iter().map(|page| page.trimmed).max().filter(overtakes) {
            return Err(Error::Trimmed { below }.into());
        }
        let may_be_overtaken =
            pages.iter().map(|page| page.forgotten).min().filter(overtakes).is_some();
        Ok(Self { may_be_overtaken, ..Self::of(pages, scan.range.end, clear) })
    }

    fn of(pages: Vec<Page>, end: Offset, clear: Range<Offset>) -> Self {
        let end = pages.iter().map(|page| page.end).fold(end, Offset::min);
        let unknown = |ranges: fn(&Page) -> &Vec<Range<Offset>>| {
            let mut unknown = RangeSet::from_iter(pages.iter().flat_map(ranges).cloned());
            let clear = pages.iter().flat_map(|page| &page.clear).chain([&clear]).cloned();
            let known = clear.chain(Some(end..Offset(u64::MAX))).filter(|range| !range.is_empty());
            if !unknown.is_empty() {
                known.for_each(|range| unknown.remove(range));
            }
            unknown
        };
        let (gaps, omitted) = (unknown(|page| &page.gaps), unknown(|page| &page.omitted));
        let batches = pages.into_iter().map(|page| page.batch).collect();
        Self { batches, gaps, omitted, end, may_be_overtaken: false }
    }

    /// The gaps and the omitted offsets together, in order.
    pub(super) fn unknown(&self) -> impl Iterator<Item = Range<Offset>> {
        self.gaps.union(&self.omitted)
    }

    /// The gap to wait for: the highest that holds up the first entry. If the reader has a stream,
    /// that is likely to be on it, and its backpointer may then clear those below.
    pub(super) fn gap_to_await(&self) -> Option<Offset> {
        let firsts = self.batches.iter().filter_map(|batch| Some(batch.stretches().next()?.end()));
        let below = Offset(0)..firsts.fold(self.end, Offset::min);
        let gap = self.gaps.overlapping(&below).next_back()?;
        Some(Offset(gap.end.min(below.end).0 - 1))
    }
}
