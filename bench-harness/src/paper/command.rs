//! `milonga bench paper`.

use std::path::{Path, PathBuf};

use super::experiments::{self, Procedure};
use super::{Study, page};
use crate::command::{BenchContext, Benchmark, PlatformFlags, PrintFlags};
use crate::distributed::JobKind;
use crate::saved::{pretty, write};
use crate::{Conclusion, Printout, Progress, Result};

#[derive(clap::Args)]
#[command(after_help = list())]
#[command(mut_arg("out", |out| out.default_value("report")
    .help("Write report.html, results.json and each chart's SVG to this directory")))]
pub(crate) struct PaperFlags {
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
        let options = self.platform.options(context, self.dir.clone());
        let (mut study, progress) =
            (Study::new(&platform, options, self.quick), Progress::default());
        for (number, procedure) in (1..).zip(&chosen) {
            let title = format!("[{number}/{}] {}", chosen.len(), procedure.experiment.id);
            let figure =
                context.showing(&title, &progress, Box::pin(study.run(procedure, &progress))).await;
            context.note(&format!("{title}: {figure}, in {:.0} s", figure.took_s));
            // So that an interrupted study leaves what it has.
            self.print.save(|out| save(&study, out))?;
        }
        let printout = self.print.emit(&study, text(&study), &study.warnings, |out| {
            context.note(&format!("the report is {}", out.join("report.html").display()));
            Ok(())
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

/// Writes `report.html`, `results.json` and each chart's SVG into a directory that exists.
fn save(study: &Study, directory: &Path) -> Result<()> {
    for figure in &study.figures {
        for (number, chart) in (1..).zip(&figure.charts) {
            let name = format!("{}.{number}.svg", figure.experiment.id);
            write(directory, &name, chart.svg().as_bytes())?;
        }
    }
    write(directory, "results.json", pretty(study).as_bytes())?;
    write(directory, "report.html", page::render(study).as_bytes())
}

fn text(study: &Study) -> String {
    let mut lines = Vec::new();
    for figure in &study.figures {
        lines.push(format!("\n{}  {}: {figure}", figure.experiment.id, figure.experiment.title));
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
    lines.join("\n").trim_start().into()
}
