//! Where a report goes, and what its reader must be warned of.

use std::fs;
use std::path::{Path, PathBuf};

use milonga_bench_harness::Report;
use serde::Serialize;

use super::text::{self, Describe};
use crate::error::Error;
use crate::output;

/// With more of the CPU stolen than this, a run says more about the hypervisor than the cluster.
const MAX_STEAL: f64 = 0.05;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct PrintFlags {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Also write WORKLOAD.json, and WORKLOAD.hgrm for HdrHistogram's tools, to this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl PrintFlags {
    /// Runs a workload, and prints and saves its report.
    pub(super) async fn run<T: Describe + Serialize>(
        &self,
        workload: impl Future<Output = Result<Report<T>, Error>>,
    ) -> Result<Report<T>, Error> {
        // First, so that a mistake in the path does not cost a long run.
        if let Some(out) = &self.out {
            fs::create_dir_all(out).map_err(|error| unwritable(out, error))?;
        }
        let report = workload.await?;
        let saved = self.out.as_ref().map_or(Ok(()), |out| save(out, &report));
        let printed = match self.json {
            true => output::json(&report),
            false => output::line(text::render(&report)),
        };
        for warning in warnings(&report) {
            output::note(format_args!("warning: {warning}"));
        }
        saved.and(printed).map(|()| report)
    }
}

fn save(out: &Path, report: &Report<impl Serialize>) -> Result<(), Error> {
    let json = serde_json::to_string_pretty(report).map_err(|error| unwritable(out, error))?;
    for (extension, text) in [("json", json + "\n"), ("hgrm", report.summary.latency_us.to_hgrm())]
    {
        let path = out.join(report.workload).with_extension(extension);
        fs::write(&path, text).map_err(|error| unwritable(&path, error))?;
    }
    Ok(())
}

fn unwritable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::not_done(format!("cannot write to {}: {error}", path.display()))
}

fn warnings<T>(Report { summary, cost, setup, .. }: &Report<T>) -> Vec<String> {
    let mut warnings = Vec::new();
    if setup.host.debug_build {
        warnings.push("this is a debug build; measure with `cargo run --release`".into());
    }
    if setup.temporary.as_ref().is_some_and(|cluster| cluster.in_memory) {
        warnings.push("the drives were on a tmpfs, so no disk was measured; see --dir".into());
    }
    if let Some(why) = &summary.first_error {
        warnings.push(format!("{} calls failed; the first because {why}", summary.errors));
    }
    // A few calls are always just falling due when a run ends.
    if summary.backlog > 1 + summary.ops / 100 {
        let late = summary.backlog;
        warnings.push(format!("the rate was not kept up: {late} calls were due and never sent"));
    }
    if let Some(steal) = cost.as_ref().and_then(|cost| cost.steal_share).filter(|s| *s > MAX_STEAL)
    {
        let percent = steal * 100.0;
        warnings.push(format!("the hypervisor took {percent:.0}% of the CPU; run it again"));
    }
    warnings
}
