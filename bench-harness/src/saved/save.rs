//! Writing the files of a run, and of a comparison.

use std::fs;
use std::path::Path;

use milonga_local::Doing;
use serde::Serialize;

use super::{Comparison, Run, STEPS};
use crate::latency::hlog::{self, NamedLog};
use crate::{CallStep, Result, SearchResults, html};

impl Run {
    /// Writes its files into a directory that exists, in place of an earlier run's.
    pub fn save(&self, directory: &Path) -> Result<()> {
        let Self { workload, summary, .. } = self;
        let name = |extension: &str| format!("{workload}.{extension}");
        write(directory, &name("json"), pretty(self).as_bytes())?;
        write(
            directory,
            &name("hlog"),
            &hlog::of_calls(&format!("The calls of {workload}"), summary),
        )?;
        write(directory, &name("hgrm"), summary.latency_us.to_hgrm().as_bytes())?;
        let mut steps = Vec::new();
        for step in CallStep::ALL {
            let table = name(&format!("{}.hgrm", step.name()));
            if let Some(latency) = summary.steps_us.get(&step) {
                write(directory, &table, latency.to_hgrm().as_bytes())?;
                let title = format!("The step {} of {workload}", step.name());
                let bytes = hlog::of_step(&title, summary, latency);
                steps.push(NamedLog { name: format!("{}.hlog", step.name()), bytes });
            } else if directory.join(&table).exists() {
                remove(&directory.join(table))?;
            }
        }
        write_logs(&directory.join(name(STEPS)), &steps)?;
        write_logs(&directory.join(SearchResults::folder(workload)), &self.findings.logs)?;
        write(directory, &name("html"), html::of_run(self).as_bytes())
    }
}

impl Comparison {
    /// Writes `compare.json` and `compare.html` into a directory that exists.
    pub fn save(&self, directory: &Path) -> Result<()> {
        write(directory, "compare.json", pretty(self).as_bytes())?;
        write(directory, "compare.html", html::of_comparison(self).as_bytes())
    }
}

pub(crate) fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("a report is plain data") + "\n"
}

pub(crate) fn write(directory: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = directory.join(name);
    Ok(fs::write(&path, bytes).doing_to("write", &path)?)
}

/// Makes these the only logs in a folder, so that none of an earlier run passes for this one's.
pub(crate) fn write_logs(folder: &Path, logs: &[NamedLog]) -> Result<()> {
    if logs.is_empty() && !folder.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(folder).doing_to("write to", folder)?;
    let files = fs::read_dir(folder).doing_to("list", folder)?.flatten().map(|entry| entry.path());
    for log in files.filter(|path| path.extension().is_some_and(|it| it == "hlog")) {
        remove(&log)?;
    }
    logs.iter().try_for_each(|log| write(folder, &log.name, &log.bytes))
}

fn remove(path: &Path) -> Result<()> {
    Ok(fs::remove_file(path).doing_to("remove", path)?)
}
