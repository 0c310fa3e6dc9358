//! The figures that have been measured on one testbed.

use std::time::Instant;

use milonga_local::ClusterOptions;
use serde::Serialize;

use super::Figure;
use super::experiments::Procedure;
use super::runner::Runner;
use crate::saved::FORMAT;
use crate::{HostInfo, Platform, PlatformSetup, Profile, Progress};

/// What an entry of four transactions costs the host, in plain appends.
const CPU_PER_ENTRY: f64 = 2.0;

#[derive(Serialize)]
pub(super) struct Study {
    pub(super) format: u32,
    /// Where it ran.
    pub(super) testbed: PlatformSetup,
    pub(super) profile: Option<Profile>,
    /// Whether it has fewer and shorter runs.
    pub(super) quick: bool,
    pub(super) host: HostInfo,
    /// What its reader must know before trusting it.
    pub(super) warnings: Vec<String>,
    /// In the order that they were run.
    pub(super) figures: Vec<Figure>,
    #[serde(skip)]
    platform: Platform,
    #[serde(skip)]
    options: ClusterOptions,
}

impl Study {
    /// With no figure yet. Its clusters are started as `options` say, in shapes of their own.
    pub(super) fn new(platform: &Platform, options: ClusterOptions, quick: bool) -> Self {
        let platform = platform.for_heavier_load(CPU_PER_ENTRY);
        let (testbed, profile) = (platform.describe(), platform.profile().cloned());
        let (warnings, figures) = (Vec::new(), Vec::new());
        Self {
            format: FORMAT,
            testbed,
            profile,
            quick,
            host: HostInfo::current(),
            warnings,
            figures,
            platform,
            options,
        }
    }

    /// Adds a figure. If it cannot be measured, its verdict says so, and others can still be.
    pub(super) async fn run(&mut self, procedure: &Procedure, progress: &Progress) -> &Figure {
        let (start, mut runner) = (
            Instant::now(),
            Runner::new(self.platform.clone(), self.options.clone(), self.quick, progress.clone()),
        );
        let ended = (procedure.run)(&mut runner).await;
        self.warnings.append(&mut runner.warnings);
        self.warnings.sort();
        self.warnings.dedup();
        self.figures.push_mut(runner.conclude(procedure.experiment, ended, start.elapsed()))
    }
}
