//! One workload at several rates: latency against throughput, and the highest rate within a target.

mod slo;

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

pub use self::slo::Slo;
use crate::latency::Percentiles;
use crate::latency::hlog::{self, NamedLog};
use crate::load::RATES;
use crate::{BenchReport, Limit, Load, Result, Summary, words};

/// The rates of a sweep, as shares of the closed loop's. They are closest where the curve bends.
const SHARES: [f64; 8] = [0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 1.0];
/// A search ends when the lowest rate that missed is within this share of the highest that met.
const PRECISION: f64 = 0.05;
/// It gives up below this share of the closed loop's rate.
const LOWEST_SHARE: f64 = 0.002;

/// Which rates to run.
#[derive(Clone, Debug)]
pub enum Search {
    /// These. With none, a closed loop and then shares of its rate.
    Sweep(Vec<f64>),
    /// A closed loop, and then whichever it takes to find the highest that meets a target.
    Highest(Slo),
}

/// One run of a search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepRun {
    /// The rate that was offered, or none for the closed loop.
    pub rate: Option<f64>,
    /// The rate that was acknowledged.
    pub ops_per_s: f64,
    /// The calls that were acknowledged. The first release did not record them.
    pub ops: Option<u64>,
    /// Calls that failed.
    pub errors: u64,
    /// Whether the calls that fell due were sent, and ended at that rate.
    pub kept_up: bool,
    /// How long they took.
    pub latency_us: Percentiles,
    /// What was out of CPU, if that was not just the cluster.
    pub limit: Option<Limit>,
    /// Whether it met the target, if there was one.
    pub met: Option<bool>,
    /// Its latency at the target's percentile, unless failed or unsent calls reach down to that.
    pub target_us: Option<f64>,
    /// Its histograms' file, from the folder of `--out`.
    pub hlog: Option<String>,
}

impl SweepRun {
    /// What its [`cells`](Self::cells) are.
    pub const HEADER: [&str; 8] =
        ["offered/s", "done/s", "p50", "p99", "p99.9", "max", "calls", "notes"];

    /// Its row in a table.
    pub fn cells(&self) -> [String; 8] {
        let Percentiles { p50, p99, p999, max } = self.latency_us;
        let [p50, p99, p999, max] =
            [p50, p99, p999, max].map(|micros| words::seconds(micros / 1e6));
        let notes = [
            self.met.map(|met| if met { "met" } else { "missed" }.into()),
            (!self.kept_up).then(|| "not kept up".into()),
            (self.errors > 0).then(|| words::counted(self.errors, "error")),
            self.limit.map(|limit| format!("the {limit} was the limit")),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
        let offered = self.rate.map_or("closed loop".into(), words::rounded);
        let calls = self.ops.map(words::grouped).unwrap_or_default();
        [offered, words::rounded(self.ops_per_s), p50, p99, p999, max, calls, notes]
    }

    /// As in "the run at 5,000/s".
    pub(crate) fn name(&self) -> String {
        let open = |rate| format!("the run at {}/s", words::rounded(rate));
        self.rate.map_or("the closed loop".into(), open)
    }
}

/// The end of a search for the highest rate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attained {
    /// The target.
    pub target: String,
    /// Its bound.
    pub bound_us: f64,
    /// The highest offered rate that met it, if any did.
    pub rate: Option<f64>,
}

impl Attained {
    /// The target's percentile, as in `p99`.
    pub(crate) fn percentile(&self) -> &str {
        self.target.split_once('<').map_or(&self.target, |(percentile, _)| percentile)
    }
}

/// What a search found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SearchResults {
    /// Each run, by its rate. The closed loop is last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sweep: Vec<SweepRun>,
    /// The answer, if there was a target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slo: Option<Attained>,
    /// Each run's histograms, until they are saved.
    #[serde(skip)]
    pub(crate) logs: Vec<NamedLog>,
}

impl SearchResults {
    /// The folder of a workload's [`logs`](Self::logs).
    pub(crate) fn folder(workload: &str) -> String {
        format!("{workload}.sweep")
    }
}

impl Search {
    /// Calls `run` with each rate. The report is of the highest rate that met the target, or else
    /// of the run that did the most, which is the closed loop if there was a target.
    pub(crate) async fn run<'a>(
        &self,
        run: &dyn Fn(Option<f64>) -> LocalBoxFuture<'a, Result<BenchReport>>,
    ) -> Result<(BenchReport, SearchResults)> {
        let (mut findings, mut best) = (SearchResults::default(), None::<BenchReport>);
        while let Some(rate) = self.next(&findings.sweep) {
            let report = run(rate).await?;
            let mut trial = self.judge(&report.setup.load, &report.summary);
            let load = rate.map_or("closed".into(), |rate| format!("{rate:.0}"));
            let name = format!("{}-{load}.hlog", findings.sweep.len() + 1);
            let title = format!("The calls of {} of {}", trial.name(), report.workload);
            trial.hlog = Some(format!("{}/{name}", SearchResults::folder(report.workload)));
            findings.logs.push(NamedLog { name, bytes: hlog::of_calls(&title, &report.summary) });
            let is_best = match (&best, trial.met) {
                (None, _) => true,
                (_, Some(met)) => met,
                (Some(best), None) => report.summary.ops_per_s > best.summary.ops_per_s,
            };
            best = if is_best { Some(report) } else { best };
            findings.sweep.push(trial);
        }
        if let Self::Highest(slo) = self {
            let (target, bound_us) = (slo.text.clone(), slo.bound.as_secs_f64() * 1e6);
            findings.slo =
                Some(Attained { target, bound_us, rate: last_rate(&findings.sweep, true) });
        }
        let rate = |trial: &SweepRun| trial.rate.unwrap_or(f64::INFINITY);
        findings.sweep.sort_by(|a, b| rate(a).total_cmp(&rate(b)));
        Ok((best.expect("every search makes a run"), findings))
    }

    fn judge(&self, load: &Load, summary: &Summary) -> SweepRun {
        let (rate, kept_up) = (load.rate, summary.sustained(load));
        let Summary { ops, ops_per_s, errors, limit, .. } = *summary;
        let slo = match self {
            Self::Highest(slo) if rate.is_some() => Some(slo),
            _ => None,
        };
        SweepRun {
            rate,
            ops_per_s,
            ops: Some(ops),
            errors,
            kept_up,
            latency_us: (&summary.latency_us).into(),
            limit,
            met: slo.map(|slo| kept_up && slo.is_met_by(summary)),
            target_us: slo.and_then(|slo| slo.latency_of(summary)).map(|it| it.as_secs_f64() * 1e6),
            hlog: None,
        }
    }

    /// The rate to try after these, if the search is not over.
    fn next(&self, trials: &[SweepRun]) -> Option<Option<f64>> {
        let rate = match (self, trials.first()) {
            (Self::Sweep(rates), _) if !rates.is_empty() => {
                return rates.get(trials.len()).copied().map(Some);
            }
            (_, None) => return Some(None),
            (Self::Sweep(_), Some(closed)) => closed.ops_per_s * SHARES.get(trials.len() - 1)?,
            (Self::Highest(_), Some(closed)) => {
                let met = last_rate(trials, true).unwrap_or(0.0);
                let missed =
                    last_rate(trials, false).unwrap_or(closed.ops_per_s * (1.0 + PRECISION));
                let lowest = (closed.ops_per_s * LOWEST_SHARE).max(2.0);
                if missed - met <= missed * PRECISION || missed < lowest {
                    return None;
                }
                (met + missed) / 2.0
            }
        };
        Some(Some(((rate * 100.0).round() / 100.0).clamp(*RATES.start(), *RATES.end())))
    }
}

/// In a bisection, that is the highest that met or the lowest that missed.
fn last_rate(trials: &[SweepRun], met: bool) -> Option<f64> {
    trials.iter().rfind(|trial| trial.met == Some(met))?.rate
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Arrivals;

    /// The rates tried on a queue that serves 10,000 calls a second.
    fn on_a_queue(search: &Search) -> Vec<SweepRun> {
        let mut trials = Vec::new();
        while let Some(rate) = search.next(&trials) {
            let ops_per_s = rate.unwrap_or(f64::MAX).min(10_000.0);
            let mut summary = Summary { ops: 1, ops_per_s, ..Summary::default() };
            summary.latency_us.record(Duration::from_secs_f64(1.0 / (10_001.0 - ops_per_s)));
            trials.push(search.judge(&Load { rate, ..Load::closed(1, 1) }, &summary));
        }
        trials
    }

    #[test]
    fn a_search_ends_just_below_the_rate_that_breaks_the_target() {
        for (target, exact) in [("max<1ms", 9001.0), ("max<125us", 2001.0), ("max<2s", 10_500.0)] {
            let trials = on_a_queue(&Search::Highest(target.parse().unwrap()));
            let found = last_rate(&trials, true).unwrap();
            assert!((exact * 0.95..=exact).contains(&found) && trials.len() < 12, "{trials:?}");
        }
    }

    #[test]
    fn a_search_for_the_impossible_ends_with_no_rate() {
        let trials = on_a_queue(&Search::Highest("p50<10us".parse().unwrap()));
        assert!(last_rate(&trials, true).is_none() && trials.len() < 12, "{trials:?}");
    }

    #[test]
    fn a_rate_at_which_calls_were_sent_and_did_not_end_meets_no_target() {
        let met = |ops, aborts, arrivals| {
            let mut summary = Summary { ops, aborts, duration_s: 2.0, ..Summary::default() };
            summary.latency_us.record(Duration::from_millis(300));
            let load = Load { rate: Some(250.0), arrivals, ..Load::closed(2, 512) };
            Search::Highest("p99<1s".parse().unwrap()).judge(&load, &summary).met.unwrap()
        };
        assert!(met(490, 0, Arrivals::Fixed) && met(300, 190, Arrivals::Fixed));
        assert!(!met(450, 0, Arrivals::Fixed) && met(450, 0, Arrivals::Poisson));
        assert!(!met(400, 0, Arrivals::Poisson));
    }

    #[test]
    fn a_sweep_takes_its_rates_from_the_closed_loop_unless_it_is_given_them() {
        let rates = |given: &[f64]| {
            Vec::from_iter(on_a_queue(&Search::Sweep(given.into())).iter().map(|it| it.rate))
        };
        assert_eq!(rates(&[5.0, 2.0]), [Some(5.0), Some(2.0)]);
        assert_eq!(rates(&[])[..3], [None, Some(1000.0), Some(2500.0)]);
    }
}
