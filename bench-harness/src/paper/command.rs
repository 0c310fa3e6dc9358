//! `milonga bench paper`.

use std::path::PathBuf;
use std::time::Instant;

use super::experiments::{self, Procedure};
use super::runner::Runner;
use super::{Study, files};
use crate::command::{BenchContext, Benchmark, PlatformFlags, PrintFlags};
use crate::distributed::JobKind;
use crate::words::printable;
use crate::{Conclusion, Printout, Progress, Result};

/// What an entry of four transactions costs the host, in plain appends.
const CPU_PER_ENTRY: f64 = 2.0;

#[derive(clap::Args)]
#[command(after_help = list())]
#[command(mut_arg("out", |out| out.default_value("report")
    .help("Write report.html, results.json, each chart's SVG and each run's .hlog to this directory")))]
pub(crate) struct PaperFlags {
    /// The figures to measure; 8 and 10 stand for all their parts [default: all]
    #[arg(value_name = "FIGURE", value_delimiter = ',')]
    figures: Vec<String>,
    /// Make fewer and shorter runs
    #[arg(long)]
    quick: bool,
    /// Keep the figures that --out already has, and add those that it lacks [default: start afresh]
    #[arg(long)]
    resume: bool,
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
    let line = |it: &Procedure| format!("\n  {:<13}{}", it.experiment.id, it.experiment.title);
    let status =
        "The exit status is 3 if a figure could not be measured, and 0 whatever its shape.";
    format!("Figures:{}\n\n{status}", String::from_iter(experiments::ALL.iter().map(line)))
}

impl Benchmark for PaperFlags {
    const JOBS: &[JobKind] = experiments::JOBS;

    async fn run(&self, context: &BenchContext) -> Result<Printout> {
        let (chosen, platform) = (experiments::select(&self.figures)?, self.platform.open()?);
        self.print.prepare()?;
        let out = self.print.directory().expect("it has a default");
        let options = self.platform.options(context, self.dir.clone());
        let (platform, progress) = (platform.for_heavier_load(CPU_PER_ENTRY), Progress::default());
        let study = Study::new(&platform, self.quick);
        let mut study = if self.resume { study.resume(out)? } else { study };
        study.begin(chosen.iter().map(|procedure| procedure.experiment));
        for (number, Procedure { experiment, run }) in (1..).zip(chosen.iter().copied()) {
            let title = format!("[{number}/{}] {}", chosen.len(), experiment.id);
            if let Some(figure) = study.figure(experiment) {
                context.note(&format!("{title}: {figure}, as measured before"));
                continue;
            }
            let start = Instant::now();
            let mut runner = Runner::new(
                experiment,
                platform.clone(),
                options.clone(),
                self.quick,
                progress.clone(),
            );
            // If it cannot be measured, its verdict says so, and the others can still be.
            let ended = context.showing(&title, &progress, run(&mut runner)).await;
            let warnings = std::mem::take(&mut runner.warnings);
            let figure = runner.conclude(ended, start.elapsed());
            context.note(&format!("{title}: {figure}, in {:.0} s", figure.took_s));
            // So that an interrupted study leaves what it has.
            figure.save(out)?;
            study.add(figure, warnings);
            study.save(out)?;
        }
        let printout = self.print.emit(&study, text(&study), &study.warnings, |out| {
            context.note(&format!("the report is {}", out.join(files::REPORT).display()));
            study.save(out)
        });
        let failure = study.figures.iter().find_map(|figure| {
            let (id, why) = (figure.experiment.id, figure.error.as_ref()?);
            Some(format!("figure {id} could not be measured: {why}"))
        });
        Ok(Printout {
            conclusion: failure.map_or(Conclusion::Done, Conclusion::Failed),
            ..printout
        })
    }
}

fn text(study: &Study) -> String {
    let mut lines = Vec::new();
    for figure in &study.figures {
        lines.push(String::new());
        lines.push(format!("{}  {}: {figure}", figure.experiment.id, figure.experiment.title));
        lines.extend((!figure.label.is_empty()).then(|| format!("  on {}", figure.label)));
        lines.extend(figure.error.iter().chain(&figure.caveat).map(|note| format!("  {note}")));
        for claim in &figure.claims {
            lines.push(format!("  {:<5}{}", if claim.holds { "yes" } else { "NO" }, claim.claim));
            lines.extend(
                [&claim.measured]
                    .into_iter()
                    .chain(&claim.why_not)
                    .map(|line| format!("       {line}")),
            );
        }
    }
    let figures = Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n");
    format!("{}\n\n{}\n{figures}", study.answer(), study.description())
}
