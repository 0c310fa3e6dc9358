//! What became of each append that has not been trimmed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use milonga_client::Offset;

/// What the client said of an append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AppendStatus {
    InFlight,
    Acknowledged(Offset),
    NotDone,
    /// It is at this offset, or nowhere.
    Unknown(Offset),
}

struct RecordedAppend {
    status: AppendStatus,
    /// Above every offset that was acknowledged before it began, so not above its own.
    floor: Offset,
}

/// Appends, numbered in the order that they began.
#[derive(Default)]
pub(super) struct AppendHistory {
    /// The number of the first append.
    first: u64,
    appends: VecDeque<RecordedAppend>,
    /// One past the highest offset that was acknowledged.
    pub(super) end: Offset,
    pub(super) acknowledged: u64,
    pub(super) last_acknowledged: Option<Instant>,
    /// The longest time between two acknowledgements since this was last cleared.
    pub(super) longest_gap: Duration,
}

impl AppendHistory {
    /// The number of a new append.
    pub(super) fn begin(&mut self) -> u64 {
        self.appends.push_back(RecordedAppend { status: AppendStatus::InFlight, floor: self.end });
        self.begun() - 1
    }

    pub(super) fn begun(&self) -> u64 {
        self.first + self.appends.len() as u64
    }

    pub(super) fn settle(&mut self, number: u64, status: AppendStatus, now: Instant) {
        self.appends[(number - self.first) as usize].status = status;
        if let AppendStatus::Acknowledged(offset) = status {
            self.end = self.end.max(offset.next());
            self.acknowledged += 1;
            let last = self.last_acknowledged.replace(now).unwrap_or(now);
            self.longest_gap = self.longest_gap.max(now - last);
        }
    }

    /// Forgets the oldest appends, if at least `step` can go and leave `keep`. Gives how many went,
    /// and a trim mark that cannot overtake any that is kept, even one still in flight.
    pub(super) fn forget(&mut self, keep: usize, step: usize) -> Option<(usize, Offset)> {
        let excess =
            self.appends.len().checked_sub(keep.max(1)).filter(|excess| *excess >= step)?;
        let count = self
            .appends
            .range(..excess)
            .take_while(|append| append.status != AppendStatus::InFlight)
            .count();
        (count >= step).then(|| {
            self.appends.drain(..count);
            self.first += count as u64;
            (count, self.appends[0].floor)
        })
    }

    /// Each append that is remembered, with its number.
    pub(super) fn statuses(&self) -> impl Iterator<Item = (u64, AppendStatus)> {
        (self.first..).zip(self.appends.iter().map(|append| append.status))
    }

    /// The offset and the number of each that was acknowledged.
    pub(super) fn landed(&self) -> impl Iterator<Item = (Offset, u64)> {
        self.statuses().filter_map(|(number, status)| match status {
            AppendStatus::Acknowledged(offset) => Some((offset, number)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn append(history: &mut AppendHistory, offset: u64, now: Instant) {
        let number = history.begin();
        history.settle(number, AppendStatus::Acknowledged(Offset(offset)), now);
    }

    #[test]
    fn a_trim_never_overtakes_a_slow_append() {
        let (mut history, now) = (AppendHistory::default(), Instant::now());
        append(&mut history, 0, now);
        let slow = history.begin();
        (2..10).for_each(|offset| append(&mut history, offset, now));
        assert_eq!(history.forget(2, 1), Some((1, Offset(1))));
        assert_eq!(history.forget(2, 1), None);

        history.settle(slow, AppendStatus::Acknowledged(Offset(1)), now);
        assert_eq!(history.forget(2, 8), None);
        assert_eq!(history.forget(2, 1), Some((7, Offset(8))));
        assert_eq!(Vec::from_iter(history.landed()), [(Offset(8), 8), (Offset(9), 9)]);
    }

    #[test]
    fn a_failure_does_not_end_a_gap() {
        let (mut history, start) = (AppendHistory::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        append(&mut history, 0, at(1));
        let failed = history.begin();
        history.settle(failed, AppendStatus::NotDone, at(3));
        append(&mut history, 1, at(5));
        append(&mut history, 2, at(6));
        assert_eq!(history.longest_gap, Duration::from_secs(4));
    }
}
