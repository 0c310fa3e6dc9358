//! Which segments may hold an offset.
//!
//! Spans overlap, and a few are very long. Among those of about one length, only the ones that start
//! within that length of an offset can reach it. So a search needs no stack, and a read no heap.

use std::collections::BTreeMap;
use std::iter;
use std::ops::Range;

use milonga_protocol::wire::Offset;

use crate::store::segment::SegmentId;

/// The start of a span, and its segment.
type Holder = (Offset, SegmentId);

/// The end of each span, by the power of two that its length is below.
#[derive(Default)]
pub(super) struct Spans(BTreeMap<u32, BTreeMap<Holder, Offset>>);

fn bits(span: &Range<Offset>) -> u32 {
    u64::BITS - span.end.0.saturating_sub(span.start.0).leading_zeros()
}

impl Spans {
    pub(super) fn add(&mut self, id: SegmentId, spans: &[Range<Offset>]) {
        for span in spans.iter().filter(|span| !span.is_empty()) {
            self.0.entry(bits(span)).or_default().insert((span.start, id), span.end);
        }
    }

    pub(super) fn remove(&mut self, id: SegmentId, spans: &[Range<Offset>]) {
        for span in spans {
            self.0.entry(bits(span)).and_modify(|alike| _ = alike.remove(&(span.start, id)));
        }
        self.0.retain(|_, alike| !alike.is_empty());
    }

    fn by_length(
        &self,
        range: Range<Offset>,
    ) -> impl Iterator<Item = impl Iterator<Item = Holder>> {
        let Range { start, end } = range;
        self.0.iter().filter(move |_| start < end).map(move |(bits, alike)| {
            let earliest = Offset(start.0.saturating_sub(u64::MAX >> (u64::BITS - bits)));
            let near = alike.range((earliest, SegmentId(0))..(end, SegmentId(0)));
            near.filter(move |(_, until)| **until > start).map(|(holder, _)| *holder)
        })
    }

    /// The segment of each span that meets `range`, in no order.
    pub(super) fn meeting(&self, range: Range<Offset>) -> impl Iterator<Item = SegmentId> {
        self.by_length(range).flatten().map(|(_, id)| id)
    }

    /// The same, by where each span starts.
    pub(super) fn in_order(&self, range: Range<Offset>) -> impl Iterator<Item = Holder> {
        let mut runs = Vec::from_iter(self.by_length(range).map(Iterator::peekable));
        iter::from_fn(move || {
            let heads = runs.iter_mut().filter_map(|run| Some((*run.peek()?, run)));
            heads.min_by_key(|(head, _)| *head)?.1.next()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_what_a_look_at_every_span_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut range = || {
            let (start, bits) = (random.u64(..300), [random.u32(..9), 63][random.usize(..40) / 39]);
            Offset(start)..Offset(start + random.u64(..=1 << bits))
        };
        let (mut spans, mut all) = (Spans::default(), Vec::<(_, [Range<Offset>; 1])>::new());
        for number in 0..400 {
            all.push((SegmentId(number), [range()]));
            spans.add(SegmentId(number), &all[all.len() - 1].1);
            if number % 3 == 0 {
                let (id, gone) = all.swap_remove(all.len() / 2);
                spans.remove(id, &gone);
            }
            let asked = range();
            let meets = |it: &Range<Offset>| it.start.max(asked.start) < it.end.min(asked.end);
            let met = all.iter().filter(|(_, [span])| meets(span));
            let mut expected = Vec::from_iter(met.map(|(id, [span])| (span.start, *id)));
            expected.sort_unstable();
            assert_eq!(Vec::from_iter(spans.in_order(asked.clone())), expected, "{asked:?}");
            assert_eq!(spans.meeting(asked).count(), expected.len());
        }
    }
}
