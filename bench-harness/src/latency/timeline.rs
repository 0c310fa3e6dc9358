//! Latencies over the course of a run.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Latency, packed};

const NARROWEST: Duration = Duration::from_millis(100);
/// Past this the slices are joined in pairs, so a run of any length takes bounded memory.
const MAX_SLICES: u32 = 512;

/// A histogram for each slice of a run, of the calls that ended in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// How many times the width of a slice has been doubled.
    doublings: u8,
    #[serde(with = "packed")]
    slices: Vec<Latency>,
}

impl Timeline {
    /// One that has room for `duration`, so that no call waits while slices are joined.
    pub(crate) fn lasting(duration: Duration) -> Self {
        let mut timeline = Self::default();
        timeline.make_room(duration);
        timeline
    }

    /// The time that a slice covers.
    pub fn width(&self) -> Duration {
        NARROWEST.saturating_mul(2_u32.saturating_pow(self.doublings.into()))
    }

    /// Each slice, and when it starts.
    pub fn slices(&self) -> impl Iterator<Item = (Duration, &Latency)> {
        (0..).map(|number| self.width() * number).zip(&self.slices)
    }

    pub(crate) fn record(&mut self, at: Duration, latency: Duration, count: u64) {
        self.slice_at(at).record_many(latency, count);
    }

    pub(crate) fn add(&mut self, at: Duration, latency: &Latency) {
        self.slice_at(at).merge(latency);
    }

    /// Adds one that began `offset` later.
    pub(crate) fn overlay(&mut self, other: &Self, offset: Duration) {
        self.widen_to(other.width());
        let middle = offset + other.width() / 2;
        other.slices().for_each(|(start, latency)| self.add(middle + start, latency));
    }

    pub(crate) fn widen_to(&mut self, width: Duration) {
        self.make_room(width * (MAX_SLICES - 1));
    }

    /// The calls of the slices that start within `period`.
    pub(crate) fn during(&self, period: Range<Duration>) -> Latency {
        sum(self.slices().filter(|(start, _)| period.contains(start)).map(|(_, slice)| slice))
    }

    /// The calls a second in those slices.
    pub(crate) fn rate(&self, period: Range<Duration>) -> f64 {
        let [first, end] =
            [period.start, period.end].map(|at| at.div_duration_f64(self.width()).ceil());
        self.during(period).count() as f64 / ((end - first).max(1.0) * self.width().as_secs_f64())
    }

    pub(crate) fn total(&self) -> Latency {
        sum(&self.slices)
    }

    fn slice_at(&mut self, at: Duration) -> &mut Latency {
        // Nearly every call ends in the last slice.
        let width = (NARROWEST.as_nanos() as u64) << self.doublings.min(32);
        let end = width * self.slices.len() as u64;
        let mut index = self.slices.len().wrapping_sub(1);
        if !(end.saturating_sub(width)..end).contains(&(at.as_nanos() as u64)) {
            self.make_room(at);
            index = (at.as_nanos() / self.width().as_nanos()) as usize;
            self.slices.resize_with(self.slices.len().max(index + 1), Latency::default);
        }
        &mut self.slices[index]
    }

    fn make_room(&mut self, until: Duration) {
        while until >= self.width() * MAX_SLICES {
            self.slices = self.slices.chunks(2).map(sum).collect();
            self.doublings += 1;
        }
    }
}

fn sum<'a>(parts: impl IntoIterator<Item = &'a Latency>) -> Latency {
    let mut sum = Latency::default();
    parts.into_iter().for_each(|part| sum.merge(part));
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending_at(millis: &[u64]) -> Timeline {
        let mut timeline = Timeline::default();
        millis.iter().for_each(|at| timeline.record(Duration::from_millis(*at), NARROWEST, 1));
        timeline
    }

    fn counts(timeline: &Timeline) -> Vec<(u128, u64)> {
        let all = timeline.slices().map(|(start, slice)| (start.as_millis(), slice.count()));
        all.filter(|(_, count)| *count > 0).collect()
    }

    #[test]
    fn a_long_run_gets_wider_slices_and_loses_no_call() {
        assert_eq!(counts(&ending_at(&[0, 99, 100, 350])), [(0, 2), (100, 1), (300, 1)]);
        assert_eq!(counts(&ending_at(&[0, 100, 350, 60_000])), [(0, 2), (200, 1), (60_000, 1)]);
        assert!(ending_at(&[1_000_000_000]).slices.len() <= MAX_SLICES as usize);
    }

    #[test]
    fn an_overlay_takes_the_wider_slices() {
        let mut timeline = ending_at(&[0, 100]);
        timeline.overlay(&ending_at(&[0]), Duration::from_millis(300));
        assert_eq!(counts(&timeline), [(0, 1), (100, 1), (300, 1)]);
        timeline.overlay(&ending_at(&[0, 60_000]), Duration::ZERO);
        assert_eq!(counts(&timeline), [(0, 3), (200, 1), (60_000, 1)]);
    }

    #[test]
    fn a_rate_counts_the_slices_in_which_nothing_ended() {
        assert_eq!(ending_at(&[0, 100, 150]).rate(NARROWEST..NARROWEST * 6), 4.0);
    }
}
