//! The figures that have been measured on one testbed.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{Experiment, Figure, Verdict, experiments};
use crate::report::{Answer, LabelledLines, Tone, command_line};
use crate::saved::FORMAT;
use crate::words::{counted, date};
use crate::{HostInfo, Platform, PlatformSetup};

#[derive(Serialize, Deserialize)]
pub(super) struct Study {
    pub(super) format: u32,
    /// What it comes to, in sentences.
    answer: String,
    /// Each command that measured some of it.
    pub(super) pieces: Vec<Piece>,
    /// Where it ran.
    pub(super) testbed: PlatformSetup,
    pub(super) profile: serde_json::Value,
    /// Whether it has fewer and shorter runs.
    pub(super) quick: bool,
    pub(super) host: HostInfo,
    /// What its reader must know before trusting it.
    pub(super) warnings: Vec<String>,
    /// The figures that were asked for and are yet to be measured, as after an interruption.
    pub(super) pending: Vec<String>,
    /// In the order of the report.
    pub(super) figures: Vec<Figure>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    command: String,
    /// In seconds since 1970.
    started_at_s: f64,
    /// The name of the machine that it was run on.
    host: Option<String>,
}

impl Study {
    /// With no figure yet.
    pub(super) fn new(platform: &Platform, quick: bool) -> Self {
        let (answer, pieces, warnings, pending, figures) = Default::default();
        Self {
            format: FORMAT,
            answer,
            pieces,
            testbed: platform.describe(),
            profile: serde_json::json!(platform.profile()),
            quick,
            host: HostInfo::current(),
            warnings,
            pending,
            figures,
        }
    }

    /// Notes that this process will measure those of `wanted` that it lacks.
    pub(super) fn begin<'a>(&mut self, wanted: impl Iterator<Item = &'a Experiment>) {
        let lacking = wanted.filter(|experiment| self.figure(experiment).is_none());
        self.pending = Vec::from_iter(lacking.map(|experiment| experiment.id.into()));
        if !self.pending.is_empty() {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let (command, host) = (command_line(), HostInfo::current().name);
            self.pieces.push(Piece { command, started_at_s: now.as_secs() as f64, host });
        }
        self.answer = self.answer().paragraph();
    }

    pub(super) fn add(&mut self, figure: Figure, mut warnings: Vec<String>) {
        self.warnings.append(&mut warnings);
        self.warnings.sort();
        self.warnings.dedup();
        self.pending.retain(|id| id != figure.experiment.id);
        self.figures.push(figure);
        self.figures.sort_by_key(|figure| {
            experiments::ALL.iter().position(|it| it.experiment.id == figure.experiment.id)
        });
        self.answer = self.answer().paragraph();
    }

    pub(super) fn figure(&self, experiment: &Experiment) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.experiment.id == experiment.id)
    }

    pub(super) fn answer(&self) -> Answer {
        let ids = |is: &dyn Fn(&Figure) -> bool| {
            let ids = self.figures.iter().filter(|it| is(it)).map(|it| it.experiment.id);
            Some(Vec::from_iter(ids).join(", ")).filter(|ids| !ids.is_empty())
        };
        let tally = |in_paper: bool, noun: &str, praise: &str| {
            let all = self.figures.iter().filter(|it| it.experiment.in_paper == in_paper);
            let good = all.clone().filter(|it| it.verdict == Verdict::Reproduced).count();
            let all = all.count() as u64;
            (all > 0).then(|| format!("{good} of {} {praise}.", counted(all, noun)))
        };
        let tallies = [
            tally(true, "figure", "had the paper's shape"),
            tally(false, "further experiment", "went as expected"),
        ];
        let headline = tallies.into_iter().flatten().reduce(|all, next| format!("{all} {next}"));
        let mut answer =
            Answer::new(Tone::Good, headline.unwrap_or("No figure has been measured.".into()));
        if let Some(ids) = ids(&|it| it.verdict == Verdict::Failed) {
            answer.tone = Tone::Bad;
            answer.details.push(format!("Could not be measured: {ids}."));
        }
        let doubts = [
            ("No claim held", ids(&|it| it.verdict == Verdict::NotReproduced)),
            ("Only some claims held", ids(&|it| it.verdict == Verdict::Partly)),
            (
                "Limited by the load's own CPUs, or with failed calls",
                ids(&|it| it.caveat.is_some()),
            ),
            ("Not measured yet", (!self.pending.is_empty()).then(|| self.pending.join(", "))),
        ];
        for (what, ids) in doubts {
            ids.into_iter().for_each(|ids| answer.doubt(format!("{what}: {ids}.")));
        }
        let (some, all) = (self.figures.len(), experiments::ALL.len());
        answer
            .details
            .extend((some < all).then(|| format!("This has {some} of the {all} experiments.")));
        answer
            .details
            .extend(self.quick.then(|| "It was a quick study, of few and short runs.".into()));
        answer
    }

    pub(super) fn description(&self) -> LabelledLines {
        let mut lines = LabelledLines::default();
        for (nth, Piece { command, started_at_s, host }) in self.pieces.iter().enumerate() {
            let host = host.as_ref().filter(|_| *host != self.host.name);
            let host = host.map_or(String::new(), |name| format!(", from {name}"));
            let when = date(*started_at_s).unwrap_or_default();
            lines.add(if nth == 0 { "command" } else { "" }, format!("{command}  # {when}{host}"));
        }
        self.host.describe(&mut lines);
        lines.add("testbed", &self.testbed.label);
        let took: f64 = self.figures.iter().map(|figure| figure.took_s).sum();
        lines.add("took", format!("{took:.0} s"));
        lines
    }
}
