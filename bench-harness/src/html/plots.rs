//! The points of the charts that any run has.

use super::{Axis, AxisUnit, Point};
use crate::{Latency, Summary, SweepRun};

pub(crate) const TIME: Axis = Axis::linear("time since the warm-up", AxisUnit::Seconds);
pub(super) const LATENCY: Axis = Axis::log("latency", AxisUnit::Seconds);
pub(super) const PERCENTILE: Axis = Axis::linear("percentile", AxisUnit::Nines);
pub(super) const RATE: Axis = Axis::linear("calls a second", AxisUnit::Count);
const POINTS_PER_NINE: f64 = 32.0;

/// Latency by percentile, as far as the count of calls can tell percentiles apart.
pub(super) fn spectrum(latency: &Latency) -> impl Iterator<Item = Point> {
    let last = ((latency.count() as f64).log10() * POINTS_PER_NINE).ceil() as u32;
    let nines = (0..=last).map(|nth| f64::from(nth) / POINTS_PER_NINE);
    nines.map(|nines| (nines, latency.seconds(1.0 - 10_f64.powf(-nines))))
}

/// A figure of each slice, given its calls and its seconds.
pub(crate) fn over_time(summary: &Summary, figure: impl Fn(&Latency, f64) -> f64) -> Vec<Point> {
    let width = summary.timeline.width().as_secs_f64();
    let point = |(start, slice): (std::time::Duration, _)| {
        let start = start.as_secs_f64();
        let length = (summary.duration_s - start).min(width);
        // The scrap after the last whole slice holds only the calls that were drained.
        (length >= width / 2.0 || start == 0.0)
            .then(|| (start + length / 2.0, figure(slice, length)))
    };
    summary.timeline.slices().filter_map(point).collect()
}

/// For [`over_time`].
pub(crate) fn rate(slice: &Latency, seconds: f64) -> f64 {
    slice.count() as f64 / seconds
}

/// A latency in microseconds against throughput, in the open loops of a sweep.
pub(super) fn curve(sweep: &[SweepRun], micros: impl Fn(&SweepRun) -> Option<f64>) -> Vec<Point> {
    let open = sweep.iter().filter(|trial| trial.rate.is_some());
    open.filter_map(|trial| Some((trial.ops_per_s, micros(trial)? / 1e6))).collect()
}
