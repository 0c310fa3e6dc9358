//! `milonga bench merge` and `milonga bench compare`.

use std::path::PathBuf;

use super::{Comparison, Run};
use crate::Result;
use crate::command::{BenchContext, Benchmark, PrintFlags, Printout};
use crate::report::LabelledLines;
use crate::report::text::table;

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
        let (Run { workload, testbed, summary, warnings, .. }, mut lines) =
            (&merged, LabelledLines::default());
        lines.add("merged", format!("{} runs of {workload}, on {testbed}", self.runs.len()));
        lines.add_throughput(summary, "calls", None);
        lines.add_latency(summary);
        Ok(self.print.emit(&merged, lines.to_string(), warnings, |out| merged.save(out)))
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

fn side_by_side(
    Comparison { names: [a, b], testbeds, measures, differences, .. }: &Comparison,
) -> String {
    let setups = match differences.is_empty() {
        true => "The set-ups are the same.".into(),
        false => table(["set-up", a, b], differences.iter().map(|it| it.cells())),
    };
    let on = format!("{a}: on {}\n{b}: on {}", testbeds[0], testbeds[1]);
    format!(
        "{on}\n\n{}\n\n{setups}",
        table(["", a, b, "ratio"], measures.iter().map(|it| it.cells()))
    )
}
