//! Counting and taking apart well-formed batches.

use std::ops::Range;

use milonga_protocol::wire::{Batch, Offset, Stretch};

/// How many entries it has.
pub(crate) fn count(batch: &Batch) -> u64 {
    batch.stretches().map(|stretch| stretch.count() as u64).sum()
}

/// [`Batch::select`], for entries that need no longer stay with their parts.
pub(crate) fn select<I>(batch: &Batch, mut wanted: impl FnMut(&Stretch) -> I) -> Batch
where
    I: IntoIterator<Item = Range<Offset>>,
{
    batch.select(|stretch| {
        stretch.header.whole = None;
        wanted(stretch)
    })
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
        assert_eq!(Batch::merge(&[ends, middle], Offset(0)..Offset(8)), batch(0..8));
        assert_eq!(Batch::merge(&[all], Offset(0)..Offset(3)), batch(0..3));
    }
}
