//! What became of each append that has not been trimmed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use milonga_client::Offset;

/// What the client said of an append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    InFlight,
    Acknowledged(Offset),
    NotDone,
    /// It is at this offset, or nowhere.
    Unknown(Offset),
}

struct Line {
    fate: Fate,
    /// Above every offset that was acknowledged before it began, so not above its own.
    floor: Offset,
}

/// Appends, numbered in the order that they began.
#[derive(Default)]
pub(super) struct Journal {
    /// The number of the first line.
    first: u64,
    lines: VecDeque<Line>,
    /// One past the highest offset that was acknowledged.
    pub(super) end: Offset,
    pub(super) acknowledged: u64,
    pub(super) last_acknowledged: Option<Instant>,
    /// The longest time between two acknowledgements since this was last cleared.
    pub(super) longest_gap: Duration,
}

impl Journal {
    /// The number of a new append.
    pub(super) fn begin(&mut self) -> u64 {
        self.lines.push_back(Line { fate: Fate::InFlight, floor: self.end });
        self.begun() - 1
    }

    pub(super) fn begun(&self) -> u64 {
        self.first + self.lines.len() as u64
    }

    pub(super) fn settle(&mut self, number: u64, fate: Fate, now: Instant) {
        self.lines[(number - self.first) as usize].fate = fate;
        if let Fate::Acknowledged(offset) = fate {
            self.end = self.end.max(offset.next());
            self.acknowledged += 1;
            let last = self.last_acknowledged.replace(now).unwrap_or(now);
            self.longest_gap = self.longest_gap.max(now - last);
        }
    }

    /// Forgets the oldest appends, if at least `step` can go and leave `keep`. Gives how many went,
    /// and a trim mark that cannot overtake any that is kept, even one still in flight.
    pub(super) fn forget(&mut self, keep: usize, step: usize) -> Option<(usize, Offset)> {
        let excess = self.lines.len().checked_sub(keep.max(1)).filter(|excess| *excess >= step)?;
        let count =
            self.lines.range(..excess).take_while(|line| line.fate != Fate::InFlight).count();
        (count >= step).then(|| {
            self.lines.drain(..count);
            self.first += count as u64;
            (count, self.lines[0].floor)
        })
    }

    /// Each append that is remembered, with its number.
    pub(super) fn fates(&self) -> impl Iterator<Item = (u64, Fate)> {
        (self.first..).zip(self.lines.iter().map(|line| line.fate))
    }

    /// The offset and the number of each that was acknowledged.
    pub(super) fn landed(&self) -> impl Iterator<Item = (Offset, u64)> {
        self.fates().filter_map(|(number, fate)| match fate {
            Fate::Acknowledged(offset) => Some((offset, number)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(journal: &mut Journal, offset: u64, now: Instant) {
        let number = journal.begin();
        journal.settle(number, Fate::Acknowledged(Offset(offset)), now);
    }

    #[test]
    fn a_trim_never_overtakes_a_slow_append() {
        let (mut journal, now) = (Journal::default(), Instant::now());
        append(&mut journal, 0, now);
        let slow = journal.begin();
        (2..10).for_each(|offset| append(&mut journal, offset, now));
        assert_eq!(journal.forget(2, 1), Some((1, Offset(1))));
        assert_eq!(journal.forget(2, 1), None);

        journal.settle(slow, Fate::Acknowledged(Offset(1)), now);
        assert_eq!(journal.forget(2, 8), None);
        assert_eq!(journal.forget(2, 1), Some((7, Offset(8))));
        assert_eq!(Vec::from_iter(journal.landed()), [(Offset(8), 8), (Offset(9), 9)]);
    }

    #[test]
    fn a_failure_does_not_end_a_gap() {
        let (mut journal, start) = (Journal::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        append(&mut journal, 0, at(1));
        let failed = journal.begin();
        journal.settle(failed, Fate::NotDone, at(3));
        append(&mut journal, 1, at(5));
        append(&mut journal, 2, at(6));
        assert_eq!(journal.longest_gap, Duration::from_secs(4));
    }
}
