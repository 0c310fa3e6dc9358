//! `milonga bench merge` and `milonga bench compare`.

use std::path::PathBuf;

use super::{Comparison, Run};
use crate::Result;
use crate::command::{BenchContext, Benchmark, PrintFlags, Printout};
use crate::report::text::{self, table};
use crate::words::printable;

#[derive(clap::Args)]
pub(crate) struct Merge {
    /// Each run's .json file, or a directory that --out wrote one run to
    #[arg(required = true, num_args = 2.., value_name = "RUN")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    print: PrintFlags,
}

impl Benchmark for Merge {
    async fn run(&self, _: &BenchContext) -> Result<Printout> {
        let runs: Result<_, _> = self.runs.iter().map(|path| Run::load(path)).collect();
        let merged = Run::merge(runs?)?;
        self.print.prepare()?;
        Ok(self
            .print
            .emit(&merged, text::render(&merged), &merged.warnings, |out| merged.save(out)))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.help("Also write compare.html and compare.json to this directory")))]
pub(crate) struct Compare {
    /// A run's .json file, or a directory that --out wrote one run to
    before: PathBuf,
    /// The run to compare with it
    after: PathBuf,
    #[command(flatten)]
    print: PrintFlags,
}

impl Benchmark for Compare {
    async fn run(&self, _: &BenchContext) -> Result<Printout> {
        let names = [&self.before, &self.after].map(|path| path.display().to_string());
        let comparison =
            Comparison::new(names, [Run::load(&self.before)?, Run::load(&self.after)?]);
        self.print.prepare()?;
        let text = side_by_side(&comparison);
        Ok(self.print.emit(&comparison, text, &comparison.warnings, |out| comparison.save(out)))
    }
}

fn side_by_side(comparison: &Comparison) -> String {
    let Comparison { names: [a, b], testbeds, measures, differences, .. } = comparison;
    let setups = match differences.is_empty() {
        true => "The set-ups are the same.".into(),
        false => table(["set-up", a, b], differences.iter().map(|it| it.cells())),
    };
    let on = [(a, &testbeds[0]), (b, &testbeds[1])]
        .map(|(name, testbed)| printable(&format!("{name}: on {testbed}")));
    let measures = table(["", a, b, "ratio"], measures.iter().map(|it| it.cells()));
    [comparison.answer().to_string(), on.join("\n"), measures, setups].join("\n\n")
}
