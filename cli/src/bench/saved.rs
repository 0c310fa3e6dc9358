//! `milonga bench merge` and `milonga bench compare`.

use std::path::PathBuf;

use milonga_bench_harness::{Comparison, Run};

use super::print::PrintFlags;
use super::text;
use crate::error::Error;

#[derive(clap::Args)]
pub(super) struct Merge {
    /// Each run's .json file, or a directory that --out wrote one run to
    #[arg(required = true, num_args = 2.., value_name = "RUN")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    print: PrintFlags,
}

impl Merge {
    pub(super) fn run(&self) -> Result<(), Error> {
        let runs: Result<_, _> = self.runs.iter().map(|path| Run::load(path)).collect();
        let merged = Run::merge(runs?)?;
        self.print.prepare()?;
        let text = text::merged(&merged, self.runs.len());
        self.print.emit(&merged, text, &merged.warnings, |out| merged.save(out))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.help("Also write compare.html and compare.json to this directory")))]
pub(super) struct Compare {
    /// A run's .json file, or a directory that --out wrote one run to
    before: PathBuf,
    /// The run to compare with it
    after: PathBuf,
    #[command(flatten)]
    print: PrintFlags,
}

impl Compare {
    pub(super) fn run(&self) -> Result<(), Error> {
        let names = [&self.before, &self.after].map(|path| path.display().to_string());
        let comparison =
            Comparison::new(names, [Run::load(&self.before)?, Run::load(&self.after)?]);
        self.print.prepare()?;
        let text = text::comparison(&comparison);
        self.print.emit(&comparison, text, &comparison.warnings, |out| comparison.save(out))
    }
}
