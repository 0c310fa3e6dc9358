//! A distribution of latencies, and the forms in which it is shown.

use std::fmt::Write;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::ser::{Serialize, SerializeMap, Serializer};

const SIGNIFICANT_DIGITS: u8 = 3;
/// Longer latencies are counted as this long. Every call times out well before.
const LONGEST: Duration = Duration::from_secs(24 * 3600);
/// The lines of a percentile table for each halving of the distance to 100%.
const TICKS_PER_HALVING: u32 = 5;

/// Every latency of a run, to three digits. Its JSON is the main percentiles, in microseconds.
#[derive(Clone, Debug)]
pub struct Latency {
    nanos: Histogram<u64>,
}

/// The calls that took at most some time, and longer than the band before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    /// The band's upper end.
    pub up_to: Duration,
    /// How many there were.
    pub count: u64,
}

impl Default for Latency {
    fn default() -> Self {
        let nanos = Histogram::new_with_max(LONGEST.as_nanos() as u64, SIGNIFICANT_DIGITS);
        Self { nanos: nanos.expect("the bounds are valid") }
    }
}

impl Latency {
    pub(crate) fn record(&mut self, latency: Duration) {
        self.nanos.saturating_record(latency.as_nanos() as u64);
    }

    /// Adds the counts of another. Percentiles cannot be merged, and histograms can.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.nanos.add(&other.nanos).expect("all have the same bounds");
    }

    /// How many calls were timed.
    pub fn count(&self) -> u64 {
        self.nanos.len()
    }

    /// The time within which a share of the calls, from 0 to 1, were done.
    pub fn quantile(&self, share: f64) -> Duration {
        Duration::from_nanos(self.nanos.value_at_quantile(share))
    }

    /// Bands that end at 1, 2, 5, 10, 20… µs, from the first that has a call to the last.
    pub fn bands(&self) -> Vec<Band> {
        let ends = (3..16).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
        let (mut bands, mut counted) = (Vec::new(), 0);
        for end in ends {
            let count = self.nanos.count_between(0, end) - counted;
            if counted + count > 0 && counted < self.count() {
                bands.push(Band { up_to: Duration::from_nanos(end), count });
            }
            counted += count;
        }
        bands
    }

    /// The percentile table that HdrHistogram's plotters read, in milliseconds.
    pub fn to_hgrm(&self) -> String {
        let millis = |nanos: f64| nanos / 1e6;
        let mut table = "       Value     Percentile TotalCount 1/(1-Percentile)\n\n".to_owned();
        let mut total = 0;
        for tick in self.nanos.iter_quantiles(TICKS_PER_HALVING) {
            total += tick.count_since_last_iteration();
            let (value, share) = (tick.value_iterated_to(), tick.quantile_iterated_to());
            let _ = write!(table, "{:12.3} {share:2.12} {total:10}", millis(value as f64));
            if share < 1.0 {
                let _ = write!(table, " {:14.2}", 1.0 / (1.0 - share));
            }
            table.push('\n');
        }
        let [mean, deviation, max] =
            [self.nanos.mean(), self.nanos.stdev(), self.nanos.max() as f64].map(millis);
        let _ = write!(
            table,
            "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n\
             #[Max     = {max:12.3}, Total count    = {total:12}]\n"
        );
        table
    }
}

impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, share) in [("p50", 0.5), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)] {
            map.serialize_entry(name, &(self.nanos.value_at_quantile(share) as f64 / 1e3))?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(micros: impl IntoIterator<Item = u64>) -> Latency {
        let mut latency = Latency::default();
        micros.into_iter().for_each(|micros| latency.record(Duration::from_micros(micros)));
        latency
    }

    #[test]
    fn a_merge_keeps_a_rare_slow_call() {
        let mut latency = of([100; 999]);
        latency.merge(&of([50_000]));
        assert_eq!(latency.quantile(0.99).as_micros(), 100);
        assert_eq!(latency.quantile(1.0).as_millis(), 50);
    }

    #[test]
    fn bands_count_each_call_once_and_show_gaps() {
        let bands = of([15, 20, 150]).bands();
        let bands: Vec<_> = bands.iter().map(|band| (band.up_to.as_micros(), band.count)).collect();
        assert_eq!(bands, [(20, 2), (50, 0), (100, 0), (200, 1)]);
        assert_eq!(of([]).bands(), []);
    }

    #[test]
    fn the_percentile_table_ends_with_every_call() {
        let table = of(1..=1000).to_hgrm();
        let last = table.lines().rfind(|line| !line.starts_with('#')).unwrap();
        assert_eq!(Vec::from_iter(last.split_whitespace()), ["1.000", "1.000000000000", "1000"]);
    }
}
