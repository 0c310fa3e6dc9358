//! Where a report goes.

use std::fs;
use std::path::{Path, PathBuf};

use milonga_local::Doing;
use serde::Serialize;

use crate::report::text;
use crate::words::printable;
use crate::{BenchReport, Result, Run, RunOutcome, SearchResults};

/// What a benchmark has to say at its end. It is printed even if it could not be saved.
pub struct Printout {
    /// For standard output.
    pub results: Option<String>,
    /// What their reader must know before trusting them.
    pub warnings: Vec<String>,
    /// Whether the files of `--out` were written.
    pub saved: Result<()>,
    /// What the results come to.
    pub conclusion: Conclusion,
}

/// How a benchmark that has results ended.
pub enum Conclusion {
    /// It did all that was asked.
    Done,
    /// No rate met the target for latency.
    TargetMissed,
    /// Something failed, which the results show.
    Failed(String),
}

impl Printout {
    pub(crate) fn new(results: Option<String>, warnings: Vec<String>) -> Self {
        let warnings = warnings.iter().map(|warning| printable(warning)).collect();
        Self { results, warnings, saved: Ok(()), conclusion: Conclusion::Done }
    }

    /// With `value` as a line of JSON if that is asked for, and otherwise `text`.
    pub(crate) fn of(
        as_json: bool,
        value: &impl Serialize,
        text: String,
        warnings: Vec<String>,
    ) -> Self {
        let json = || serde_json::to_string(value).expect("a report is plain data");
        Self::new(Some(if as_json { json() } else { text }), warnings)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct PrintFlags {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write WORKLOAD.html and .json, and .hlog and .hgrm for HdrHistogram's tools, to this
    /// directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl PrintFlags {
    /// Comes first, so that a mistake in the path does not cost a long run.
    pub(crate) fn prepare(&self) -> Result<()> {
        self.save(|out| Ok(fs::create_dir_all(out).doing_to("write to", out)?))
    }

    /// Saves a workload's report, and the search that it came from.
    pub(crate) fn publish(&self, report: BenchReport, findings: SearchResults) -> Printout {
        let run = Run::new(&report, findings);
        let conclusion = match (report.failure, run.outcome) {
            (Some(why), _) => Conclusion::Failed(why),
            (None, RunOutcome::TargetMissed) => Conclusion::TargetMissed,
            (None, _) => Conclusion::Done,
        };
        let text = text::render(&run);
        Printout { conclusion, ..self.emit(&run, text, &run.warnings, |out| run.save(out)) }
    }

    /// Saves some results, and gives them as `json` or as `text`.
    pub(crate) fn emit(
        &self,
        json: &impl Serialize,
        text: String,
        warnings: &[String],
        save: impl FnOnce(&Path) -> Result<()>,
    ) -> Printout {
        Printout { saved: self.save(save), ..Printout::of(self.json, json, text, warnings.into()) }
    }

    pub(crate) fn directory(&self) -> Option<&Path> {
        self.out.as_deref()
    }

    fn save(&self, save: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.directory().map_or(Ok(()), save)
    }
}
