//! What an experiment works with: clusters, loads, and the record of what it finds.

use std::time::Duration;

use bytesize::{GIB, MIB};
use milonga_local::ClusterOptions;

use super::figure::{Curve, Sample};
use super::{Claim, Experiment, Figure, Verdict};
use crate::command::SteadyWorkload;
use crate::distributed::Driver;
use crate::html::Chart;
use crate::latency::hlog::{self, NamedLog};
use crate::report::testbed_warnings;
use crate::{Load, Platform, PlatformKind, Progress, Result, Summary, Testbed, Timing};

/// The pairs of servers in the paper's log.
pub(super) const PAIRS: usize = 9;
/// More than one machine appends in the longest run.
const ONE_MACHINE_ROOM: u64 = 4 * GIB;
const SMALLEST_DRIVE: u64 = 64 * MIB;

const NO_CAUSE: &str = "The runs show no cause.";
const OTHER_CLIENTS: &str = "The runs show no cause. The CPU of the paper's Java clients bound \
                             several of its figures, and is not emulated.";

/// How fast an emulated cluster's hardware runs.
#[derive(Clone, Copy)]
pub(super) enum Speed {
    /// Slowed until the host can carry all of it.
    Scaled,
    /// Not slowed. CPUs cannot be slowed, so a rate that they bound must not
    /// be multiplied by a scale.
    Full,
}

pub(super) struct Runner {
    experiment: &'static Experiment,
    options: ClusterOptions,
    quick: bool,
    progress: Progress,
    /// The study's.
    scaled: Platform,
    /// That of the latest cluster.
    platform: Platform,
    charts: Vec<Chart>,
    claims: Vec<Claim>,
    runs: Vec<Sample>,
    logs: Vec<NamedLog>,
    pub(super) warnings: Vec<String>,
}

impl Runner {
    pub(super) fn new(
        experiment: &'static Experiment,
        scaled: Platform,
        options: ClusterOptions,
        quick: bool,
        progress: Progress,
    ) -> Self {
        let (charts, claims, runs, logs, warnings) = Default::default();
        Self {
            experiment,
            platform: scaled.clone(),
            scaled,
            options,
            quick,
            progress,
            charts,
            claims,
            runs,
            logs,
            warnings,
        }
    }

    /// One value for a quick study, and another for a full one.
    pub(super) fn pick<T>(&self, quick: T, full: T) -> T {
        if self.quick { quick } else { full }
    }

    /// The same for the values along an axis.
    pub(super) fn axis<T: Copy>(&self, quick: &[T], full: &[T]) -> Vec<T> {
        self.pick(quick, full).to_vec()
    }

    /// How many times slower the latest cluster's hardware is.
    pub(super) fn scale(&self) -> f64 {
        self.platform.scale()
    }

    pub(super) fn timing(&self) -> Timing {
        let is_slowed = self.scale() > 1.0;
        let millis = self.pick(if is_slowed { [700, 1500] } else { [200, 800] }, [2000, 5000]);
        let [warmup, duration] = millis.map(Duration::from_millis);
        Timing { warmup, duration }
    }

    /// A log of some mirrored pairs of servers, with a generator for each client.
    pub(super) async fn cluster(&mut self, pairs: usize, speed: Speed) -> Result<Driver> {
        self.cluster_with(pairs, speed, |_| {}).await
    }

    pub(super) async fn cluster_with(
        &mut self,
        pairs: usize,
        speed: Speed,
        adjust: fn(&mut ClusterOptions),
    ) -> Result<Driver> {
        self.platform = match speed {
            Speed::Scaled => self.scaled.clone(),
            Speed::Full => self.scaled.at_full_speed(),
        };
        let shape = self.platform.shape(pairs, self.drive_size(pairs));
        let mut options =
            ClusterOptions { shape, threads: self.platform.threads(), ..self.options.clone() };
        adjust(&mut options);
        let testbed = Testbed::temporary(&self.platform, options).await?;
        self.warnings.extend(testbed_warnings(&testbed));
        let driver = Driver::new(testbed, &self.options.binary);
        Ok(Driver { generators: usize::MAX, progress: self.progress.clone(), ..driver })
    }

    /// Room for one run, since the log is trimmed between runs.
    fn drive_size(&self, pairs: usize) -> u64 {
        let Timing { warmup, duration } = self.timing();
        let written =
            |bytes_per_s: f64| (2.0 * bytes_per_s * (warmup + duration).as_secs_f64()) as u64;
        let by_drive =
            self.platform.profile().map(|it| written(it.drive.write_bandwidth / self.scale()));
        let by_host = self.pick(ONE_MACHINE_ROOM / 4, ONE_MACHINE_ROOM)
            / (pairs * self.platform.shape(pairs, 0).drives) as u64;
        let size = match self.platform.kind() {
            PlatformKind::Local => by_host,
            PlatformKind::Netns => by_drive.map_or(by_host, |size| size.min(by_host)),
            PlatformKind::Ssh => by_drive.unwrap_or(by_host),
        };
        size.next_multiple_of(MIB) + SMALLEST_DRIVE * self.platform.threads() as u64
    }

    /// Runs a closed loop, as the point `x` of a curve, and frees the log's space for the next.
    pub(super) async fn measure(
        &mut self,
        driver: &Driver,
        workload: &impl SteadyWorkload,
        load: Load,
        curve: &mut Curve,
        x: f64,
    ) -> Result<()> {
        let summary = workload.start(driver, load, self.timing()).await?.summary;
        self.record_steady(curve, x, &summary);
        driver.clear().await
    }

    /// Takes down a closed loop. Its rate leaves out the wait for the last calls, in which the
    /// load is no longer full.
    pub(super) fn record_steady(&mut self, curve: &mut Curve, x: f64, summary: &Summary) {
        self.record(
            curve,
            x,
            summary,
            summary.timeline.rate(Duration::ZERO..self.timing().duration),
        );
    }

    pub(super) fn record(&mut self, curve: &mut Curve, x: f64, summary: &Summary, ops_per_s: f64) {
        let Summary { ops, errors, limit, .. } = *summary;
        let (goodput, latency_us) =
            (summary.goodput().unwrap_or(0.0), (&summary.latency_us).into());
        let (series, scale) = (curve.name.clone(), self.scale());
        let words = series.split(|letter: char| !letter.is_ascii_alphanumeric());
        let words = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
        let name = format!("{words}-at-{x}.hlog");
        let (id, label) = (self.experiment.id, self.platform.label());
        let title = format!("The calls of figure {id}, {series}, at {x}, as measured on {label}");
        let hlog = format!("{}/{name}", self.experiment.folder());
        self.logs.push(NamedLog { name, bytes: hlog::of_calls(&title, summary) });
        let sample =
            Sample { series, x, scale, ops, ops_per_s, errors, goodput, latency_us, limit, hlog };
        self.runs.push(sample.clone());
        curve.samples.push(sample);
    }

    /// Adds a chart of what the latest cluster's testbed measured, brought to full speed.
    pub(super) fn draw(&mut self, chart: Chart) {
        let (label, scale) = (self.platform.label(), self.scale());
        let label = if scale > 1.0 {
            format!("{label}; rates × {scale}, times ÷ {scale}")
        } else {
            label
        };
        let is_bound = scale > 1.0 && self.cpu_bound().is_some();
        self.charts.push_mut(chart).label = label + if is_bound { "; CPU-bound runs" } else { "" };
    }

    /// Adds a chart whose figures are as they were measured.
    pub(super) fn draw_as_measured(&mut self, chart: Chart) {
        self.charts.push_mut(chart).label = self.platform.label();
    }

    pub(super) fn claim(
        &mut self,
        claim: impl Into<String>,
        holds: bool,
        measured: String,
    ) -> &mut Claim {
        self.claims.push_mut(Claim { claim: claim.into(), holds, measured, why_not: Vec::new() })
    }

    pub(super) fn conclude(mut self, ended: Result<()>, took: Duration) -> Figure {
        let (experiment, circumstances) = (self.experiment, self.circumstances());
        let caveats = [self.cpu_bound(), self.failed_calls()].into_iter().flatten();
        let caveat = caveats.reduce(|all, next| format!("{all} {next}"));
        for claim in self.claims.iter_mut().filter(|claim| !claim.holds) {
            claim.why_not.extend_from_slice(&circumstances);
            if claim.why_not.is_empty() {
                claim
                    .why_not
                    .push(if experiment.in_paper { OTHER_CLIENTS } else { NO_CAUSE }.into());
            }
        }
        let mut labels = Vec::from_iter(self.charts.iter().map(|chart| chart.label.clone()));
        labels.dedup();
        let label = labels.join(", then ");
        let Self { charts, claims, runs, logs, .. } = self;
        let error = ended.err().map(|error| error.to_string());
        let verdict = if error.is_some() { Verdict::Failed } else { Verdict::of(&claims) };
        Figure {
            experiment,
            label,
            verdict,
            claims,
            caveat,
            error,
            took_s: took.as_secs_f64(),
            charts,
            runs,
            logs,
        }
    }

    /// As in "In 3 of the 8 runs", unless it is none.
    fn among_runs(&self, is: impl Fn(&Sample) -> bool) -> Option<String> {
        let count = self.runs.iter().filter(|run| is(run)).count();
        (count > 0).then(|| format!("In {count} of the {} runs", self.runs.len()))
    }

    fn cpu_bound(&self) -> Option<String> {
        let some = self.among_runs(|run| run.limit.is_some())?;
        Some(some + " the limit was a generator's CPU or its host's, not the cluster.")
    }

    fn failed_calls(&self) -> Option<String> {
        Some(self.among_runs(|run| run.errors > 0)? + " some calls failed.")
    }

    /// What the runs themselves show to have been unlike the paper's.
    fn circumstances(&self) -> Vec<String> {
        let local = "On the local testbed all servers share one machine, and no link or drive is \
                     modelled.";
        let all = [
            (self.platform.kind() == PlatformKind::Local).then(|| local.into()),
            self.cpu_bound(),
            self.failed_calls(),
            self.among_runs(|run| run.ops < 1000)
                .map(|some| some + " there were under 1,000 calls."),
        ];
        all.into_iter().flatten().collect()
    }
}
