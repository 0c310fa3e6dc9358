//! One stream's entries, summed over a few ranges of offsets.
//!
//! A trim drops the sums that it has passed, and only the one that it lands in must be counted
//! again. So sums are kept narrow at the stream's start, where the next trim will land, and are
//! wider further on. A wide one that a trim reaches is divided in that way as it is counted.

use std::ops::Range;

use milonga_protocol::wire::{Offset, Usage};
use rangemap::RangeSet;

/// A sum should span no more offsets than lie before it, within these shares of the whole stream.
const NARROWEST: f64 = 1.0 / 4096.0;
const WIDEST: f64 = 1.0 / 8.0;

/// In order of offset. They do not overlap.
#[derive(Default)]
pub(super) struct Totals(Vec<Usage>);

impl Totals {
    pub(super) fn sum(&self) -> Option<Usage> {
        Usage::sum(self.0.iter().copied())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in entries that it does not have, and keeps at most `most` sums.
    pub(super) fn add(&mut self, mut new: Usage, most: usize) {
        let from = self.0.partition_point(|it| it.last < new.first);
        let to = self.0.partition_point(|it| it.first <= new.last);
        self.0.drain(from..to).for_each(|met| new.add(met));
        // Most streams never have a second.
        self.0.reserve_exact(1);
        self.0.insert(from, new);
        while self.0.len() > most
            && let Some(at) = self.cheapest_pair()
        {
            let second = self.0.remove(at + 1);
            self.0[at].add(second);
        }
        self.0.shrink_to(most + 1);
    }

    /// The first of the two neighbours that, joined, would be the narrowest for their place.
    fn cheapest_pair(&self) -> Option<usize> {
        let start = self.0.first()?.first;
        let whole = self.0.last()?.last.since(start) as f64;
        let costs = self.0.array_windows().map(|[a, b]| {
            let due = (a.first.since(start) as f64).clamp(whole * NARROWEST, whole * WIDEST);
            b.last.since(a.first) as f64 / due
        });
        costs.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
    }

    /// Drops the sums that have an offset below `mark` or in `suspect`. Returns the offsets whose
    /// entries it must be given again.
    pub(super) fn revise(
        &mut self,
        mark: Offset,
        suspect: &RangeSet<Offset>,
    ) -> Option<Range<Offset>> {
        self.0.retain(|it| it.last >= mark);
        let is_stale =
            |it: &Usage| it.first < mark || suspect.overlaps(&(it.first..it.last.next()));
        let (from, to) = (self.0.iter().position(is_stale)?, self.0.iter().rposition(is_stale)?);
        let range = self.0[from].first.max(mark)..self.0[to].last.next();
        self.0.drain(from..=to);
        Some(range)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(offset: u64) -> Usage {
        Usage { entries: 1, bytes: offset, first: Offset(offset), last: Offset(offset) }
    }

    #[test]
    fn a_stream_that_is_trimmed_as_it_grows_is_counted_again_only_a_few_times_over() {
        const KEPT: u64 = 10_000;
        let (mut totals, mut recounted) = (Totals::default(), 0);
        for offset in 0..5 * KEPT {
            totals.add(one(offset), 32);
            let mark = Offset(offset.next_multiple_of(10).saturating_sub(KEPT));
            if let Some(range) = totals.revise(mark, &RangeSet::new()) {
                (range.start.0..range.end.0).for_each(|offset| totals.add(one(offset), 32));
                recounted += range.end.since(range.start) as u64;
            }
            let (entries, last) = (offset + 1 - mark.0, Offset(offset));
            let bytes = entries * (mark.0 + offset) / 2;
            assert_eq!(totals.sum(), Some(Usage { entries, bytes, first: mark, last }));
            assert!(totals.0.len() <= 32);
        }
        assert!(recounted < 5 * 4 * KEPT, "{recounted} were counted again");
    }
}
