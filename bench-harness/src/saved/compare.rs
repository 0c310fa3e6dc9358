//! Two runs, side by side.

use serde::Serialize;

use super::{Difference, FORMAT, Run, RunOutcome, key_figures};
use crate::arithmetic::ratio;
use crate::report::{Answer, Tone};
use crate::{Summary, words};

/// What two runs found, and how they were set up differently.
#[derive(Debug, Serialize)]
pub struct Comparison {
    format: u32,
    /// What the runs are called.
    pub names: [String; 2],
    /// What the comparison comes to, in sentences.
    answer: String,
    /// What each run comes to.
    pub outcomes: [RunOutcome; 2],
    /// The command line of each, if it was recorded.
    pub commands: [Option<String>; 2],
    /// What each ran on, and at what scale.
    pub testbeds: [String; 2],
    /// What they found.
    pub measures: Vec<Measure>,
    /// Where their set-ups differ.
    pub differences: Vec<Difference>,
    /// Their warnings, each after its run's name.
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub(crate) runs: [Run; 2],
}

/// One figure of both runs.
#[derive(Debug, Serialize)]
pub struct Measure {
    /// Its path in a run's JSON.
    pub name: String,
    /// In each run.
    pub values: [f64; 2],
    /// The second over the first.
    pub ratio: Option<f64>,
}

impl Measure {
    /// Its name, its values and their ratio, for people.
    pub fn cells(&self) -> [String; 4] {
        let [a, b] = self.shown();
        let ratio = self.ratio.map_or(String::new(), times);
        [self.name.replace("_us.", " ").replace("steps ", "").replace('.', " "), a, b, ratio]
    }

    fn shown(&self) -> [String; 2] {
        self.values.map(|value| match key_figures::show(&self.name, value) {
            Some(shown) => shown,
            None if self.name.contains("_us.") => words::seconds(value / 1e6),
            None => words::rounded(value),
        })
    }
}

impl Comparison {
    /// Of the second run with the first.
    pub fn new(names: [String; 2], runs: [Run; 2]) -> Self {
        let [first, second] = runs.each_ref().map(figures);
        let measure = |(name, a): (String, f64)| {
            let b = second.iter().find(|(other, _)| *other == name)?.1;
            Some(Measure { name, values: [a, b], ratio: ratio(b, a) })
        };
        let warnings = names.iter().zip(&runs).flat_map(|(name, run)| {
            run.warnings.iter().map(move |warning| format!("{name}: {warning}"))
        });
        let mut comparison = Self {
            format: FORMAT,
            answer: String::new(),
            outcomes: runs.each_ref().map(|run| run.outcome),
            commands: runs.each_ref().map(|run| run.command.clone()),
            testbeds: runs.each_ref().map(|run| run.testbed.clone()),
            measures: first.into_iter().filter_map(measure).collect(),
            differences: Difference::between(runs.each_ref()),
            warnings: warnings.collect(),
            names,
            runs,
        };
        comparison.answer = comparison.answer().paragraph();
        comparison
    }

    pub(crate) fn answer(&self) -> Answer {
        let Self { names: [a, b], runs: [first, second], .. } = self;
        let change = |subject: &str, name: &str, unit: &str| {
            let measure = self.measures.iter().find(|measure| measure.name == name)?;
            let ([from, to], ratio) = (measure.shown(), measure.ratio);
            let ratio = ratio.map_or(String::new(), |ratio| format!(" ({})", times(ratio)));
            Some(format!("{subject} went from {from}{unit} to {to}{unit}{ratio}."))
        };
        let own = first.key_figures().map(|figure| change(figure.subject, figure.path, ""));
        let shared = [
            change("The highest rate that met the target", "slo.rate", "/s"),
            change("The rate", "ops_per_s", "/s"),
            change("The p99", "latency_us.p99", ""),
        ];
        let changes = Vec::from_iter(own.chain(shared).flatten().take(2)).join(" ");
        let setbacks = [(a, first), (b, second)].into_iter();
        let setbacks = setbacks.filter(|(_, run)| run.outcome >= RunOutcome::TargetMissed);
        let setbacks = setbacks.map(|(name, run)| format!("{name}: {}", run.answer().headline));
        let mut answer = match Vec::from_iter(setbacks).join(" ") {
            setbacks if setbacks.is_empty() => Answer::new(Tone::Plain, changes),
            setbacks => Answer::new(Tone::Bad, setbacks),
        };
        for (order, name, run) in [("first", a, first), ("second", b, second)] {
            let part = run.reported_part().map(|which| format!(", whose figures are of {which}"));
            answer.details.push(format!("The {order} run is {name}{}.", part.unwrap_or_default()));
        }
        if first.workload != second.workload {
            answer.doubt(format!(
                "They are of different workloads: {} and {}.",
                first.workload, second.workload
            ));
        } else if first.testbed != second.testbed {
            answer.doubt("They ran on different testbeds.".into());
        } else if !self.differences.is_empty() {
            let settings = words::counted(self.differences.len() as u64, "setting");
            answer.details.push(format!("They differ in {settings}."));
        }
        answer
            .details
            .push("No test of significance is made, so a small change may be noise.".into());
        answer
    }
}

/// With two digits that are not zeros, at least.
fn times(ratio: f64) -> String {
    let decimals = if ratio > 0.0 { (1.0 - ratio.log10().floor()).clamp(2.0, 9.0) } else { 0.0 };
    format!("{ratio:.*} ×", decimals as usize)
}

fn figures(run: &Run) -> Vec<(String, f64)> {
    let Run { summary, findings, .. } = run;
    let Summary { ops_per_s, errors, aborts, .. } = *summary;
    let mut figures = vec![
        ("ops_per_s".into(), ops_per_s),
        ("errors".into(), errors as f64),
        ("aborts".into(), aborts as f64),
    ];
    figures.extend(findings.slo.as_ref().and_then(|slo| Some(("slo.rate".into(), slo.rate?))));
    figures.extend(run.key_figures().map(|figure| (figure.path.into(), figure.value)));
    if summary.latency_us.count() == 0 {
        return figures;
    }
    let micros = |latency: &crate::Latency, share| latency.seconds(share) * 1e6;
    for (name, share) in [("p50", 0.5), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)] {
        figures.push((format!("latency_us.{name}"), micros(&summary.latency_us, share)));
    }
    for (step, latency) in &summary.steps_us {
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            figures.push((format!("steps_us.{}.{name}", step.name()), micros(latency, share)));
        }
    }
    figures
}
