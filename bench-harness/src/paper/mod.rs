//! The experiments of the Tango paper, and some that it left out.
//!
//! An experiment is one file in `experiments`. It measures in a lab, draws its charts, and
//! tests each claim about their shape against what it measured.

mod experiments;
mod figure;
mod lab;
mod page;

use std::path::Path;
use std::time::Instant;

use futures_util::future::LocalBoxFuture;
use milonga_local::ClusterOptions;
use serde::Serialize;

pub use self::figure::{Claim, Figure, Verdict};
use self::lab::Lab;
use crate::saved::{FORMAT, pretty, write};
use crate::{Error, Host, Platform, PlatformSetup, Profile, Progress, Result};

/// What an entry of four transactions costs the host, in plain appends.
const CPU_PER_ENTRY: f64 = 2.0;

/// One figure, and the way to measure it.
#[derive(Serialize)]
pub struct Experiment {
    /// What it is called on the command line.
    pub id: &'static str,
    /// What it shows.
    pub title: &'static str,
    /// What is run.
    pub method: &'static str,
    /// Whether its claims are the paper's. If not, they are what Milonga's design leads to expect.
    pub in_paper: bool,
    #[serde(skip)]
    run: fn(&mut Lab) -> LocalBoxFuture<'_, Result<()>>,
}

impl Experiment {
    /// All of them, in the order of the report.
    pub const ALL: &[Self] = experiments::ALL;

    /// Those that `names` stand for, or all if there is none. `8` stands for `8-left` and the rest.
    pub fn select(names: &[String]) -> Result<Vec<&'static Self>> {
        if let Some(unknown) =
            names.iter().find(|name| !Self::ALL.iter().any(|it| it.answers_to(name)))
        {
            let ids = Vec::from_iter(Self::ALL.iter().map(|it| it.id)).join(", ");
            return Err(Error::Settings(format!(
                "there is no figure {unknown:?}; choose from {ids}"
            )));
        }
        let is_wanted =
            |it: &&Self| names.is_empty() || names.iter().any(|name| it.answers_to(name));
        Ok(Self::ALL.iter().filter(is_wanted).collect())
    }

    fn answers_to(&self, name: &str) -> bool {
        let plain =
            |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        let name = plain(name);
        let name = name.strip_prefix("figure").or(name.strip_prefix("fig")).unwrap_or(&name);
        plain(self.id) == name || self.id.split('-').next() == Some(name)
    }
}

/// The figures that have been measured on one testbed.
#[derive(Serialize)]
pub struct Study {
    format: u32,
    /// Where it ran.
    pub testbed: PlatformSetup,
    profile: Option<Profile>,
    /// Whether it has fewer and shorter runs.
    quick: bool,
    host: Host,
    /// What its reader must know before trusting it.
    pub warnings: Vec<String>,
    /// In the order that they were run.
    pub figures: Vec<Figure>,
    #[serde(skip)]
    platform: Platform,
    #[serde(skip)]
    options: ClusterOptions,
}

impl Study {
    /// With no figure yet. Its clusters are started as `options` say, in shapes of their own.
    pub fn new(platform: &Platform, options: ClusterOptions, quick: bool) -> Self {
        let platform = platform.for_heavier_load(CPU_PER_ENTRY);
        let (testbed, profile) = (platform.describe(), platform.profile().cloned());
        let (warnings, figures) = (Vec::new(), Vec::new());
        Self {
            format: FORMAT,
            testbed,
            profile,
            quick,
            host: Host::current(),
            warnings,
            figures,
            platform,
            options,
        }
    }

    /// Adds a figure. If it cannot be measured, its verdict says so, and others can still be.
    pub async fn run(&mut self, experiment: &'static Experiment, progress: &Progress) -> &Figure {
        let (start, mut lab) = (
            Instant::now(),
            Lab::new(self.platform.clone(), self.options.clone(), self.quick, progress.clone()),
        );
        let ended = (experiment.run)(&mut lab).await;
        self.warnings.append(&mut lab.warnings);
        self.warnings.sort();
        self.warnings.dedup();
        self.figures.push_mut(lab.conclude(experiment, ended, start.elapsed()))
    }

    /// Writes `report.html`, `results.json` and each chart's SVG into a directory that exists.
    pub fn save(&self, directory: &Path) -> Result<()> {
        for figure in &self.figures {
            for (number, chart) in (1..).zip(&figure.charts) {
                let name = format!("{}.{number}.svg", figure.experiment.id);
                write(directory, &name, chart.svg().as_bytes())?;
            }
        }
        write(directory, "results.json", pretty(self).as_bytes())?;
        write(directory, "report.html", page::render(self).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_named_alone_or_by_their_number() {
        let ids = |names: &str| {
            let selected =
                Experiment::select(&Vec::from_iter(names.split_whitespace().map(Into::into)));
            selected.map(|all| Vec::from_iter(all.iter().map(|it| it.id)).join(" "))
        };
        assert_eq!(ids("10Left Fig2 8 8-right").unwrap(), "2 8-left 8-middle 8-right 10-left");
        assert_eq!(ids("").unwrap().split(' ').count(), Experiment::ALL.len());
        assert!(ids("1").is_err() && ids("fig").is_err());
    }
}
