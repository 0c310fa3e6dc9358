//! Runs as files: `WORKLOAD.json`, `.hlog`, `.hgrm` and `.html`.

mod answer;
pub(crate) mod command;
mod compare;
mod description;
mod key_figures;
mod load;
mod merge;
mod save;
mod settings;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::compare::{Comparison, Measure};
pub(crate) use self::load::read;
pub(crate) use self::save::{pretty, write, write_logs};
pub use self::settings::Difference;
use crate::report::{LabelledLines, command_line, text};
use crate::{BenchReport, RunSetup, SearchResults, Summary};

/// The version of the JSON. Fields are added without changing it.
pub(crate) const FORMAT: u32 = 1;
/// The extension of the folder that has a log for each step of a run's calls.
const STEPS: &str = "steps";

/// A run of any workload, with its histograms.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    format: u32,
    /// The workload's name.
    pub workload: String,
    /// What it comes to.
    #[serde(default)]
    pub outcome: RunOutcome,
    /// The same, in sentences.
    #[serde(default)]
    answer: String,
    /// Why its check failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
    /// The command line that made it. The first release did not record that.
    pub command: Option<String>,
    /// What it ran on, and at what scale.
    pub testbed: String,
    /// What its `ops` are, as in "appends".
    #[serde(default = "calls")]
    pub counted: String,
    /// What every workload reports.
    #[serde(flatten)]
    pub summary: Summary,
    /// What a search found.
    #[serde(flatten)]
    pub findings: SearchResults,
    /// What its reader must know before trusting it.
    pub warnings: Vec<String>,
    /// The workload's own findings, their cost, and the set-up.
    #[serde(flatten)]
    rest: Map<String, Value>,
    /// Those findings and their cost, for people. A run that was loaded has none.
    #[serde(skip)]
    pub(crate) lines: LabelledLines,
}

/// What a run comes to. The later is the worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    /// Some rate met its target for latency.
    TargetMet,
    /// It had no target.
    #[default]
    Done,
    /// No rate met its target, so its figures are not those of a load that would.
    TargetMissed,
    /// Its check failed.
    Failed,
}

fn calls() -> String {
    "calls".into()
}

impl Run {
    /// A report of this process, and the search that it came from.
    pub fn new(report: &BenchReport, findings: SearchResults) -> Self {
        let platform =
            report.setup.temporary.as_ref().map(|cluster| cluster.platform.label.clone());
        Self {
            format: FORMAT,
            workload: report.workload.into(),
            failure: report.failure.clone(),
            command: Some(command_line()),
            testbed: platform.unwrap_or("a given cluster".into()),
            counted: report.counted.clone(),
            summary: report.summary.clone(),
            findings,
            warnings: report.warnings(),
            rest: object(report),
            lines: text::findings(report),
            ..Self::default()
        }
        .concluded()
    }

    /// Drops from the rest what the summary has, and works out what the whole comes to.
    fn concluded(mut self) -> Self {
        let known = object(&self.summary);
        self.rest.retain(|name, _| name != "workload" && !known.contains_key(name));
        self.outcome = match &self.findings.slo {
            _ if self.failure.is_some() => RunOutcome::Failed,
            Some(slo) if slo.rate.is_some() => RunOutcome::TargetMet,
            Some(_) => RunOutcome::TargetMissed,
            None => self.outcome,
        };
        if let Some(slo) = self.findings.slo.as_ref().filter(|slo| slo.rate.is_none()) {
            let warning = format!(
                "{} was never met, so the rate and the histograms are of a closed loop, which was \
                 held to no target",
                slo.target
            );
            self.warnings.retain(|other| *other != warning);
            self.warnings.insert(0, warning);
        }
        self.answer = self.answer().paragraph();
        self
    }

    /// What was run, and on what. A merge has only what its runs share, which may not be enough.
    pub fn setup(&self) -> Option<RunSetup> {
        RunSetup::deserialize(self.rest.get("setup")?).ok()
    }

    /// Each value that is not in the summary, by its path.
    pub(crate) fn facts(&self) -> Vec<(String, String)> {
        let mut facts = Vec::new();
        self.rest.iter().for_each(|(name, value)| flatten(name.clone(), value, &mut facts));
        facts
    }
}

pub(crate) fn flatten(path: String, value: &Value, facts: &mut Vec<(String, String)>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| flatten(format!("{path}.{name}"), value, facts))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(nth, value)| flatten(format!("{path}[{nth}]"), value, facts)),
        Value::String(text) => facts.push((path, text.clone())),
        Value::Number(number) => {
            let short = number
                .as_f64()
                .filter(|it| number.is_f64() && it.abs() >= 0.1)
                .map(|it| (it * 1e3).round() / 1e3);
            facts.push((path, short.map_or_else(|| number.to_string(), |it| it.to_string())));
        }
        Value::Bool(truth) => facts.push((path, truth.to_string())),
    }
}

fn object(value: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        other => panic!("a report is a plain struct, not {other:?}"),
    }
}
