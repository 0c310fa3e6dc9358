//! What an experiment found, and whether that has the shape that it should.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Experiment, experiments};
use crate::html::Chart;
use crate::latency::hlog::NamedLog;
use crate::{Limit, Percentiles};

/// What an experiment found.
#[derive(Serialize, Deserialize)]
pub(super) struct Figure {
    /// The experiment.
    #[serde(flatten, deserialize_with = "experiments::by_id")]
    pub(super) experiment: &'static Experiment,
    /// What it ran on, and how the figures of its charts and claims are scaled.
    pub(super) label: String,
    /// What its claims come to.
    pub(super) verdict: Verdict,
    /// Each statement about its shape.
    pub(super) claims: Vec<Claim>,
    /// What makes its runs say less than they should, whatever the verdict.
    pub(super) caveat: Option<String>,
    /// Why it could not be measured.
    pub(super) error: Option<String>,
    /// How long it took.
    pub(super) took_s: f64,
    pub(super) charts: Vec<Chart>,
    pub(super) runs: Vec<Sample>,
    /// Each run's histograms, until they are saved.
    #[serde(skip)]
    pub(super) logs: Vec<NamedLog>,
}

/// Whether a figure has the shape that it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    /// Every claim holds.
    Reproduced,
    /// Some do.
    Partly,
    /// None does.
    NotReproduced,
    /// It could not be measured.
    Failed,
}

/// One statement about a figure's shape, and its test.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Claim {
    /// The statement, with the threshold that tests it.
    pub(super) claim: String,
    /// Whether the measurements pass.
    pub(super) holds: bool,
    /// The measurements that decided.
    pub(super) measured: String,
    /// If they do not pass, what is known to differ from the paper's conditions.
    pub(super) why_not: Vec<String>,
}

/// One run, as it was measured: nothing in it is multiplied by the scale.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Sample {
    pub(super) series: String,
    pub(super) x: f64,
    pub(super) scale: f64,
    pub(super) ops: u64,
    pub(super) ops_per_s: f64,
    pub(super) errors: u64,
    pub(super) goodput: f64,
    pub(super) latency_us: Percentiles,
    pub(super) limit: Option<Limit>,
    /// Its histograms' file, from the study's folder.
    pub(super) hlog: String,
}

impl Sample {
    /// What the rate comes to on hardware at full speed.
    pub(super) fn rate(&self) -> f64 {
        self.ops_per_s * self.scale
    }

    /// The same for the median latency, in seconds.
    pub(super) fn median(&self) -> f64 {
        self.latency_us.p50 / 1e6 / self.scale
    }
}

/// The runs of one series, by rising `x`. It is never empty once it has been measured.
pub(super) struct Curve {
    pub(super) name: String,
    pub(super) samples: Vec<Sample>,
}

impl Curve {
    pub(super) fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), samples: Vec::new() }
    }

    pub(super) fn first(&self) -> &Sample {
        &self.samples[0]
    }

    pub(super) fn last(&self) -> &Sample {
        &self.samples[self.samples.len() - 1]
    }

    /// The first run at `x` or beyond, or else the last.
    pub(super) fn at(&self, x: f64) -> &Sample {
        self.samples.iter().find(|sample| sample.x >= x).unwrap_or(self.last())
    }

    /// The least and the most of a figure, from `x` on.
    pub(super) fn span(&self, x: f64, figure: impl Fn(&Sample) -> f64) -> (f64, f64) {
        let figures = self.samples.iter().filter(|sample| sample.x >= self.at(x).x).map(figure);
        figures.fold((f64::INFINITY, 0.0), |(least, most), it| (least.min(it), most.max(it)))
    }

    /// Whether the rates from `x` on are all within `share` of the highest of them.
    pub(super) fn is_flat_from(&self, x: f64, share: f64) -> bool {
        let (least, most) = self.span(x, Sample::rate);
        least > most * (1.0 - share)
    }

    /// Those rates, as in "190K to 201K".
    pub(super) fn rates_from(&self, x: f64) -> String {
        let (least, most) = self.span(x, Sample::rate);
        format!("{} to {}", crate::words::compact(least), crate::words::compact(most))
    }
}

impl Chart {
    /// Adds a line for each curve.
    pub(super) fn curves<'a>(
        self,
        curves: impl IntoIterator<Item = &'a Curve>,
        y: impl Fn(&Sample) -> f64,
    ) -> Self {
        curves.into_iter().fold(self, |chart, curve| {
            chart.line(&curve.name, curve.samples.iter().map(|sample| (sample.x, y(sample))))
        })
    }
}

impl Claim {
    /// Adds a reason, which is shown if the claim does not hold.
    pub(super) fn or_else(&mut self, why: &str) {
        self.why_not.extend((!self.holds).then(|| why.into()));
    }
}

impl Verdict {
    pub(super) fn of(claims: &[Claim]) -> Self {
        match claims.iter().filter(|claim| claim.holds).count() {
            0 => Self::NotReproduced,
            held if held == claims.len() => Self::Reproduced,
            _ => Self::Partly,
        }
    }
}

impl fmt::Display for Figure {
    /// Its verdict.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.verdict, self.experiment.in_paper) {
            (Verdict::Reproduced, true) => "shape reproduced",
            (Verdict::Partly, true) => "shape partly reproduced",
            (Verdict::NotReproduced, true) => "shape not reproduced",
            (Verdict::Reproduced, false) => "as expected",
            (Verdict::Partly, false) => "partly as expected",
            (Verdict::NotReproduced, false) => "not as expected",
            (Verdict::Failed, _) => "could not be measured",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Latency;

    #[test]
    fn only_a_curve_that_has_stopped_rising_is_flat() {
        let sample = |(x, ops_per_s): (u8, f64)| {
            let (series, latency_us) = (String::new(), (&Latency::default()).into());
            Sample {
                series,
                x: x.into(),
                scale: 20.0,
                ops: 1,
                ops_per_s,
                errors: 0,
                goodput: 1.0,
                latency_us,
                limit: None,
                hlog: String::new(),
            }
        };
        let curve = |rates: [f64; 4]| Curve {
            name: String::new(),
            samples: (1..).zip(rates).map(sample).collect(),
        };
        let stopping = curve([100.0, 200.0, 300.0, 290.0]);
        assert!(stopping.is_flat_from(3.0, 0.1) && !stopping.is_flat_from(2.0, 0.1));
        assert_eq!(stopping.rates_from(2.5), "5.8K to 6K");
        assert!(!curve([100.0, 200.0, 300.0, 400.0]).is_flat_from(3.0, 0.1));
        assert!(!curve([0.0; 4]).is_flat_from(1.0, 0.1));
    }
}
