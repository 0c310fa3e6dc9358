//! Taking well-formed batches apart, and putting them together.

use std::ops::Range;

use milonga_protocol::wire::{Batch, BatchBuilder, Offset, Stretch, TableWriter};

/// How many entries it has.
pub(crate) fn count(batch: &Batch) -> u64 {
    batch.stretches().map(|stretch| stretch.count() as u64).sum()
}

/// Of each stretch, the entries in the rising ranges that are `wanted`. Their bodies are copied
/// only if they do not lie end to end.
pub(crate) fn select<I>(batch: &Batch, mut wanted: impl FnMut(&Stretch) -> I) -> Batch
where
    I: IntoIterator<Item = Range<Offset>>,
{
    let (mut table, mut bodies, mut len) = (TableWriter::default(), Vec::<Range<usize>>::new(), 0);
    for mut stretch in batch.stretches() {
        stretch.header.whole = None;
        for piece in wanted(&stretch).into_iter().filter_map(|range| stretch.clip(&range)) {
            let Range { start, end } = piece.bytes();
            table.push(&piece.at(len));
            len += end - start;
            match bodies.last_mut() {
                Some(last) if last.end == start as usize => last.end = end as usize,
                _ => bodies.push(start as usize..end as usize),
            }
        }
    }
    let body = match &bodies[..] {
        [only] => batch.body.slice(only.clone()),
        _ => Vec::from_iter(bodies.into_iter().map(|range| &batch.body[range])).concat().into(),
    };
    Batch { table: table.finish(), body }
}

/// The entries below `end` of batches that share no offset.
pub(crate) fn merge(batches: &[Batch], end: Offset) -> Batch {
    if let [only] = batches
        && only.offsets().is_none_or(|offsets| offsets.end <= end)
    {
        return only.clone();
    }
    let mut stretches = Vec::new();
    for batch in batches {
        let below = batch.stretches().filter_map(|stretch| stretch.clip(&(Offset(0)..end)));
        stretches.extend(below.map(|stretch| (stretch, batch.bodies(&stretch))));
    }
    stretches.sort_by_key(|(stretch, _)| stretch.first);
    let mut merged = BatchBuilder::default();
    stretches.iter().for_each(|(stretch, bodies)| merged.push(stretch, bodies));
    merged.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::batch;

    #[test]
    fn entries_are_selected_and_merged_intact() {
        let all = batch(0..10);
        let ranges = |ranges: &[(u64, u64)]| {
            select(&all, |_| ranges.iter().map(|&(start, end)| Offset(start)..Offset(end)))
        };
        let (ends, middle) = (ranges(&[(0, 2), (7, 20)]), ranges(&[(2, 7)]));
        assert_eq!((&ends, &middle), (&batch([0, 1, 7, 8, 9]), &batch(2..7)));
        assert!(all.body.as_ptr_range().contains(&middle.body.as_ptr()), "it is not copied");
        assert_eq!(ranges(&[]), Batch::default());
        assert_eq!(merge(&[ends, middle], Offset(8)), batch(0..8));
        assert_eq!(merge(&[all], Offset(3)), batch(0..3));
    }
}
