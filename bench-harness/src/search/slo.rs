//! A target for latency.

use std::str::FromStr;
use std::time::Duration;

use crate::Summary;

/// A bound on one percentile, written as in `p99<2ms`.
#[derive(Clone, Debug, PartialEq)]
pub struct Slo {
    pub(super) text: String,
    share: f64,
    pub(super) bound: Duration,
}

impl FromStr for Slo {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text: String = text.to_lowercase().split_whitespace().collect();
        let parse = || {
            let (percentile, bound) = text.split_once('<')?;
            let share = match percentile.strip_prefix('p') {
                None => (percentile == "max").then_some(1.0)?,
                // As the JSON names it.
                Some(nines) if nines.len() > 2 && nines.bytes().all(|digit| digit == b'9') => {
                    format!("0.{nines}").parse().ok()?
                }
                Some(percent) => percent.parse::<f64>().ok()? / 100.0,
            };
            let bound = humantime::parse_duration(bound.strip_prefix('=').unwrap_or(bound)).ok()?;
            (share > 0.0 && share <= 1.0 && !bound.is_zero()).then_some((share, bound))
        };
        let (share, bound) = parse()
            .ok_or("write a percentile and a time, as in 'p99<2ms', 'p99.9<500us' or 'max<1s'")?;
        Ok(Self { text, share, bound })
    }
}

impl Slo {
    /// A run's latency at the percentile. A call that failed or was never sent counts as slower
    /// than any, so there is none if such calls reach down to it.
    pub(super) fn latency_of(&self, summary: &Summary) -> Option<Duration> {
        let calls = summary.ops + summary.errors + summary.unsent;
        let share = self.share * calls as f64 / summary.ops as f64;
        (share <= 1.0).then(|| summary.latency_us.quantile(share))
    }

    pub(super) fn is_met_by(&self, summary: &Summary) -> bool {
        summary.kept_up() && self.latency_of(summary).is_some_and(|it| it <= self.bound)
    }

    /// The fewest calls among which one lies beyond the percentile. The maximum needs only one.
    pub(crate) fn fewest_calls(&self) -> u64 {
        if self.share < 1.0 { (1.0 / (1.0 - self.share)).round() as u64 } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_read_as_people_write_it() {
        let read = |text: &str| {
            text.parse().map(|slo: Slo| ((slo.share * 1e4).round(), slo.bound.as_micros()))
        };
        assert_eq!(read("p99<2ms"), Ok((9900.0, 2000)));
        assert_eq!(read(" P99.9 <= 1.5 ms"), Ok((9990.0, 1500)));
        assert_eq!(read("p999<500µs"), Ok((9990.0, 500)));
        assert_eq!(read("max<1s"), Ok((10_000.0, 1_000_000)));
        for wrong in
            ["", "p99", "p99<2", "p99>2ms", "99<2ms", "p101<2ms", "p0<1s", "pnan<1s", "p99<0s"]
        {
            assert!(read(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn calls_with_no_latency_count_against_it() {
        let mut fast = Summary { ops: 1000, ..Summary::default() };
        (0..1000).for_each(|_| fast.latency_us.record(Duration::from_millis(1)));
        let slo: Slo = "p99<2ms".parse().unwrap();
        let is_met = |errors, backlog| slo.is_met_by(&Summary { errors, backlog, ..fast.clone() });
        assert_eq!([is_met(5, 2), is_met(20, 0), is_met(0, 50)], [true, false, false]);
        assert!(!slo.is_met_by(&Summary::default()));
        let stalled_at_the_end = Summary { backlog: 8, unsent: 8, ..fast };
        assert!(!"p99.9<2ms".parse::<Slo>().unwrap().is_met_by(&stalled_at_the_end));
    }
}
