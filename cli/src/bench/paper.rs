//! `milonga bench paper`.

use std::path::PathBuf;

use milonga_bench_harness::Progress;
use milonga_bench_harness::paper::{Experiment, Study};
use milonga_local::{ClusterOptions, DataDir};

use super::print::PrintFlags;
use super::{progress, text};
use crate::error::Error;
use crate::testbed::PlatformFlags;
use crate::{dev, output};

#[derive(clap::Args)]
#[group(id = "Paper")]
#[command(after_help = list())]
#[command(mut_arg("out", |out| out.default_value("report")
    .help("Write report.html, results.json and each chart's SVG to this directory")))]
pub(super) struct Args {
    /// The figures to measure; 8 and 10 stand for all their parts [default: all]
    #[arg(value_name = "FIGURE", value_delimiter = ',')]
    figures: Vec<String>,
    /// Make fewer and shorter runs
    #[arg(long)]
    quick: bool,
    /// Put the clusters under this directory, which is on the disk to be measured
    /// [default: the first of $TMPDIR, /var/tmp and . that is not a tmpfs]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    platform: PlatformFlags,
    #[command(flatten)]
    print: PrintFlags,
}

fn list() -> String {
    let line = |it: &Experiment| format!("\n  {:<13}{}", it.id, it.title);
    let status =
        "The exit status is 3 if a figure could not be measured, and 0 whatever its shape.";
    format!("Figures:{}\n\n{status}", String::from_iter(Experiment::ALL.iter().map(line)))
}

impl Args {
    pub(super) async fn run(&self) -> Result<(), Error> {
        let (experiments, platform) = (Experiment::select(&self.figures)?, self.platform.open()?);
        self.print.prepare()?;
        let data_dir = self.dir.clone().map_or(DataDir::Temporary, DataDir::TemporaryIn);
        let logs = self.platform.logs.clone();
        let mut study = Study::new(
            &platform,
            ClusterOptions { data_dir, logs, ..dev::local_options()? },
            self.quick,
        );
        let progress = Progress::default();
        for (number, experiment) in (1..).zip(&experiments) {
            let title = format!("[{number}/{}] {}", experiments.len(), experiment.id);
            let figure = progress::show(&title, &progress, study.run(experiment, &progress)).await;
            output::note(format_args!("{title}: {figure}, in {:.0} s", figure.took_s));
            // So that an interrupted study leaves what it has.
            self.print.save(|out| study.save(out))?;
        }
        self.print.emit(&study, text::study(&study), &study.warnings, |out| {
            output::note(format_args!("the report is {}", out.join("report.html").display()));
            Ok(())
        })?;
        let mut failed =
            study.figures.iter().filter_map(|it| Some((it.experiment.id, it.error.as_ref()?)));
        failed.next().map_or(Ok(()), |(id, why)| {
            Err(Error::not_done(format!("figure {id} could not be measured: {why}")))
        })
    }
}
