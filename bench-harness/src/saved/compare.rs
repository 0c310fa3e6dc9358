//! Two runs, side by side.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{FORMAT, Run};
use crate::arithmetic::ratio;
use crate::{Summary, words};

/// What two runs found, and how they were set up differently.
#[derive(Debug, Serialize)]
pub struct Comparison {
    format: u32,
    /// What the runs are called.
    pub names: [String; 2],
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

/// One setting in which they differ.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// Its path in a run's JSON.
    pub name: String,
    /// In each run that has it.
    pub values: [Option<String>; 2],
}

impl Measure {
    /// Its name, its values and their ratio, for people.
    pub fn cells(&self) -> [String; 4] {
        let show = |value: f64| match self.name.contains("_us.") {
            true => words::seconds(value / 1e6),
            false => words::rounded(value),
        };
        let ratio = self.ratio.map_or(String::new(), |ratio| format!("{ratio:.2} ×"));
        [
            self.name.replace("_us.", " ").replace("steps ", "").replace('.', " "),
            show(self.values[0]),
            show(self.values[1]),
            ratio,
        ]
    }
}

impl Difference {
    /// Its name and its values, for people.
    pub fn cells(&self) -> [String; 3] {
        let [a, b] = self.values.clone().map(|value| value.unwrap_or("none".into()));
        [self.name.clone(), a, b]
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
        let mut settings = BTreeMap::<_, [Option<String>; 2]>::new();
        for (nth, run) in runs.iter().enumerate() {
            let generators = ("generators".into(), run.summary.generators.len().to_string());
            let facts = run.facts().into_iter().filter(|(name, _)| is_setting(name));
            for (name, value) in facts.chain([
                ("workload".into(), run.workload.clone()),
                ("testbed".into(), run.testbed.clone()),
                generators,
            ]) {
                settings.entry(name).or_default()[nth] = Some(value);
            }
        }
        let differing = settings.into_iter().filter(|(_, [a, b])| a != b);
        let warnings = names.iter().zip(&runs).flat_map(|(name, run)| {
            run.warnings.iter().map(move |warning| format!("{name}: {warning}"))
        });
        Self {
            format: FORMAT,
            testbeds: runs.each_ref().map(|run| run.testbed.clone()),
            measures: first.into_iter().filter_map(measure).collect(),
            differences: differing.map(|(name, values)| Difference { name, values }).collect(),
            warnings: warnings.collect(),
            names,
            runs,
        }
    }
}

/// The settings that workloads report beside their findings, outside `setup`.
const OWN_SETTINGS: [&str; 14] = [
    "batch",
    "common",
    "copies",
    "cross",
    "distribution",
    "keys",
    "objects",
    "pad_to",
    "partitions",
    "protocol",
    "read_share",
    "records_per_entry",
    "remote_reads",
    "request",
];

/// Two runs never have the same temporary directory or ports, or quite the same warm-up.
pub(super) fn is_setting(path: &str) -> bool {
    let is_incidental =
        path.ends_with(".directory") || path.ends_with(".warmup_s") || path.contains(".servers[");
    OWN_SETTINGS.contains(&path) || path.starts_with("setup.") && !is_incidental
}

fn figures(Run { summary, findings, .. }: &Run) -> Vec<(String, f64)> {
    let Summary { ops_per_s, errors, aborts, .. } = *summary;
    let mut figures = vec![
        ("ops_per_s".into(), ops_per_s),
        ("errors".into(), errors as f64),
        ("aborts".into(), aborts as f64),
    ];
    figures.extend(findings.slo.as_ref().and_then(|slo| Some(("slo.rate".into(), slo.rate?))));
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
