//! Where a report goes.

use std::fs;
use std::path::{Path, PathBuf};

use milonga_bench_harness::{Findings, Report, Run};
use serde::Serialize;

use super::text::{self, Describe};
use crate::error::Error;
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct PrintFlags {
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
    pub(super) fn prepare(&self) -> Result<(), Error> {
        let Some(out) = &self.out else { return Ok(()) };
        let unwritable =
            |error| Error::not_done(format!("cannot write to {}: {error}", out.display()));
        fs::create_dir_all(out).map_err(unwritable)
    }

    /// Runs a workload, and prints and saves its report.
    pub(super) async fn run<T: Describe + Serialize>(
        &self,
        workload: impl Future<Output = Result<Report<T>, Error>>,
    ) -> Result<Report<T>, Error> {
        self.prepare()?;
        let report = workload.await?;
        self.publish(&report, Findings::default()).map(|()| report)
    }

    pub(super) fn publish<T: Describe + Serialize>(
        &self,
        report: &Report<T>,
        findings: Findings,
    ) -> Result<(), Error> {
        let text = text::render(report, &findings);
        let run = Run::new(report, findings);
        self.emit(&run, text, &run.warnings, |out| run.save(out))
    }

    /// Prints one of `json` and `text` even if it cannot `save`, and saves even if nobody reads.
    pub(super) fn emit(
        &self,
        json: &impl Serialize,
        text: String,
        warnings: &[String],
        save: impl FnOnce(&Path) -> milonga_bench_harness::Result<()>,
    ) -> Result<(), Error> {
        let saved = self.save(save);
        let printed = if self.json { output::json(json) } else { output::line(text) };
        for warning in warnings {
            output::note(format_args!("warning: {warning}"));
        }
        saved.and(printed)
    }

    pub(super) fn save(
        &self,
        save: impl FnOnce(&Path) -> milonga_bench_harness::Result<()>,
    ) -> Result<(), Error> {
        Ok(self.out.as_deref().map_or(Ok(()), save)?)
    }
}
