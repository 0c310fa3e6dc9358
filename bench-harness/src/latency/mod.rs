//! A distribution of latencies, and the forms in which it is shown.

pub(crate) mod hlog;
pub(crate) mod packed;
mod timeline;

use std::fmt::Write;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize, Serializer};

pub use self::timeline::Timeline;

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
        // It grows as needed, since a timeline holds hundreds of them.
        Self { nanos: Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid") }
    }
}

impl Latency {
    pub(crate) fn record(&mut self, latency: Duration) {
        self.record_many(latency, 1);
    }

    fn record_many(&mut self, latency: Duration, count: u64) {
        let nanos = latency.min(LONGEST).as_nanos() as u64;
        self.nanos.record_n(nanos, count).expect("it grows as needed");
    }

    /// Adds the counts of another. Percentiles cannot be merged, and histograms can.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.nanos.add(&other.nanos).expect("it grows as needed");
    }

    /// How many calls were timed.
    pub fn count(&self) -> u64 {
        self.nanos.len()
    }

    /// The time within which a share of the calls, from 0 to 1, were done.
    pub fn quantile(&self, share: f64) -> Duration {
        Duration::from_nanos(self.nanos.value_at_quantile(share))
    }

    /// The same, in seconds.
    pub(crate) fn seconds(&self, share: f64) -> f64 {
        self.quantile(share).as_secs_f64()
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

/// The main percentiles of a [`Latency`], in microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are the percentiles")]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl From<&Latency> for Percentiles {
    fn from(latency: &Latency) -> Self {
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|share| latency.quantile(share).as_nanos() as f64 / 1e3);
        Self { p50, p99, p999, max }
    }
}

impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Percentiles::from(self).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn of(micros: impl IntoIterator<Item = u64>) -> Latency {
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
