//! Reading the files of a run.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use milonga_local::Doing;
use serde::Deserialize;
use serde_json::Value;

use super::{FORMAT, Run, STEPS};
use crate::document::read_text;
use crate::latency::hlog::{self, LONGEST_RUN};
use crate::words::END_OF_TIME;
use crate::{CallStep, Error, Result};

const MAX_FILE_MIB: u64 = 64;

impl Run {
    /// Reads a run's JSON, or the only one in a directory, and the histograms beside it.
    pub fn load(path: &Path) -> Result<Self> {
        let path = &find(path)?;
        let value: Value = serde_json::from_str(&read(path)?).map_err(|why| wrong(path, why))?;
        if let Some(format) = value["format"].as_u64().filter(|it| *it != u64::from(FORMAT)) {
            return Err(wrong(
                path,
                format!("it has format {format}, and this build reads {FORMAT}"),
            ));
        }
        let mut run = Self::deserialize(&value).map_err(|why| wrong(path, why))?;
        // The name becomes a file's.
        let is_a_name =
            run.workload.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !is_a_name
            || run.workload.is_empty()
            || !(0.0..=LONGEST_RUN.as_secs_f64()).contains(&run.summary.duration_s)
            || !(0.0..END_OF_TIME).contains(&run.summary.started_at_s)
        {
            return Err(wrong(path, "its workload, duration or start cannot be"));
        }
        run.load_calls(&path.with_extension("hlog"), &value)?;
        run.load_steps(&path.with_extension(STEPS), &value)?;
        Ok(run.concluded())
    }

    fn load_calls(&mut self, log: &Path, json: &Value) -> Result<()> {
        hlog::read_calls(&read(log)?, &mut self.summary).map_err(|why| wrong(log, why))?;
        // A workload that times only the whole has calls, and no latencies.
        let timed = if json["latency_us"]["max"] == 0.0 { 0 } else { self.summary.ops };
        match self.summary.latency_us.count() {
            count if count == timed => Ok(()),
            count => Err(wrong(log, format!("it has {count} calls, and the run had {timed}"))),
        }
    }

    /// A run that was copied without its steps is still of use.
    fn load_steps(&mut self, folder: &Path, json: &Value) -> Result<()> {
        let mut missing = Vec::new();
        for step in CallStep::ALL {
            let (name, steps) = (step.name(), &mut self.summary.steps_us);
            if json["steps_us"][name].is_null() || steps.contains_key(&step) {
                continue;
            }
            let log = &folder.join(format!("{name}.hlog"));
            if log.exists() {
                steps.insert(step, hlog::read_step(&read(log)?).map_err(|why| wrong(log, why))?);
            } else {
                missing.push(name);
            }
        }
        if !missing.is_empty() {
            let (folder, missing) = (folder.display(), missing.join(", "));
            self.warnings
                .push(format!("{folder} lacks these steps, which are left out: {missing}"));
        }
        Ok(())
    }
}

fn wrong(path: &Path, why: impl Display) -> Error {
    Error::Settings(format!("{} is not from `milonga bench --out`: {why}", path.display()))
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

/// The text of a file that was saved, and perhaps saved again by an editor.
pub(crate) fn read(path: &Path) -> Result<String> {
    match read_text(path, MAX_FILE_MIB) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(why) => Err(Error::Settings(format!("cannot read {}: {why}", path.display()))),
    }
}
