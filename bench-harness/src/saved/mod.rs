//! Runs as files: `WORKLOAD.json`, `.hlog`, `.hgrm` and `.html`.

pub(crate) mod command;
mod compare;
mod merge;
mod save;

use std::fs;
use std::path::{Path, PathBuf};

use milonga_local::Doing;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::compare::{Comparison, Difference, Measure};
use crate::document::read_text;
use crate::latency::hlog::{self, LONGEST_RUN};
use crate::{BenchReport, Error, Result, SearchResults, Summary};

/// The version of the JSON. Fields are added without changing it.
pub(crate) const FORMAT: u32 = 1;
const MAX_FILE_MIB: u64 = 64;
/// Later than any clock says, in seconds since 1970.
const END_OF_TIME: f64 = 1e11;

/// A run of any workload, with its histograms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    format: u32,
    /// The workload's name.
    pub workload: String,
    /// What it ran on, and at what scale.
    pub testbed: String,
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
    rest: serde_json::Map<String, Value>,
}

impl Run {
    /// A report, and the search that it came from.
    pub fn new(report: &BenchReport, findings: SearchResults) -> Self {
        let (workload, summary) = (report.workload.into(), report.summary.clone());
        let platform =
            report.setup.temporary.as_ref().map(|cluster| cluster.platform.label.clone());
        let (testbed, rest) = (platform.unwrap_or("a given cluster".into()), object(report));
        Self {
            format: FORMAT,
            workload,
            testbed,
            summary,
            findings,
            warnings: report.warnings(),
            rest,
        }
        .tidied()
    }

    /// Drops from the rest what the summary has.
    fn tidied(mut self) -> Self {
        let known = object(&self.summary);
        self.rest.retain(|name, _| name != "workload" && !known.contains_key(name));
        self
    }

    /// Reads a run's JSON, or the only one in a directory, and the `.hlog` beside it.
    pub fn load(path: &Path) -> Result<Self> {
        let path = &find(path)?;
        let wrong = |path: &Path, why: &dyn std::fmt::Display| {
            Error::Settings(format!("{} is not from `milonga bench --out`: {why}", path.display()))
        };
        let value: Value = serde_json::from_str(&read(path)?).map_err(|why| wrong(path, &why))?;
        match value["format"].as_u64() {
            Some(format) if format != u64::from(FORMAT) => {
                return Err(wrong(
                    path,
                    &format!("it has format {format}, and this build reads {FORMAT}"),
                ));
            }
            _ => {}
        }
        let mut run = Self::deserialize(value).map_err(|why| wrong(path, &why))?.tidied();
        // The name becomes a file's.
        let is_a_name =
            run.workload.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !is_a_name
            || run.workload.is_empty()
            || !(0.0..=LONGEST_RUN.as_secs_f64()).contains(&run.summary.duration_s)
            || !(0.0..END_OF_TIME).contains(&run.summary.started_at_s)
        {
            return Err(wrong(path, &"its workload, duration or start cannot be"));
        }
        let log = &path.with_extension("hlog");
        hlog::read(&read(log)?, &mut run.summary).map_err(|why| wrong(log, &why))?;
        Ok(run)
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

fn object(value: &impl Serialize) -> serde_json::Map<String, Value> {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        other => panic!("a report is a plain struct, not {other:?}"),
    }
}

pub(crate) fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("a report is plain data") + "\n"
}

pub(crate) fn write(directory: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = directory.join(name);
    Ok(fs::write(&path, bytes).doing_to("write", &path)?)
}

/// The JSON that `path` stands for.
fn find(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        let is_sibling =
            path.extension().is_some_and(|it| it == "hlog" || it == "hgrm" || it == "html");
        return Ok(if is_sibling { path.with_extension("json") } else { path.into() });
    }
    let entries = fs::read_dir(path).doing_to("list", path)?.flatten().map(|entry| entry.path());
    match &Vec::from_iter(entries.filter(|path| path.extension().is_some_and(|it| it == "hlog")))[..]
    {
        [log] => Ok(log.with_extension("json")),
        logs => Err(Error::Settings(format!(
            "{} holds {} saved runs; name a directory with one, or a run's .json file",
            path.display(),
            logs.len()
        ))),
    }
}

fn read(path: &Path) -> Result<String> {
    match read_text(path, MAX_FILE_MIB) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(why) => Err(Error::Settings(format!("cannot read {}: {why}", path.display()))),
    }
}
