//! What a run was, for people: its command, its time, its machine and its cluster.

use serde::Deserialize;
use serde_json::Value;

use super::Run;
use crate::RunSetup;
use crate::report::LabelledLines;
use crate::words::{counted, date};

/// A merge lists this many of its runs' commands, hosts and so on.
const MAX_LISTED: usize = 4;

impl Run {
    pub(crate) fn description(&self) -> LabelledLines {
        let Some(merged) = self.rest.get("merged") else {
            let is_search = !self.findings.sweep.is_empty();
            return describe(
                self.command.as_deref(),
                self.summary.started_at_s,
                self.setup(),
                is_search,
            );
        };
        let (mut parts, mut lines) = (Vec::new(), LabelledLines::default());
        describe_parts(merged, &mut parts);
        let runs = counted(parts.len() as u64, "run");
        lines.add("merged", format!("{runs} of {}, on {}", self.workload, self.testbed));
        self.command.iter().for_each(|command| lines.add("merged by", command));
        for (label, texts) in by_label(&parts) {
            let (listed, more) = texts.split_at(texts.len().min(MAX_LISTED));
            for (nth, text) in listed.iter().enumerate() {
                lines.add(if nth == 0 { label } else { "" }, text);
            }
            if !more.is_empty() {
                lines.add("", format!("and {} more", more.len()));
            }
        }
        lines
    }
}

fn describe(
    command: Option<&str>,
    started_at_s: f64,
    setup: Option<RunSetup>,
    is_search: bool,
) -> LabelledLines {
    let mut lines = LabelledLines::default();
    lines.add("command", command.unwrap_or("not recorded"));
    date(started_at_s).iter().for_each(|date| lines.add("measured at", date));
    setup.iter().for_each(|setup| setup.describe(is_search, &mut lines));
    lines
}

/// Each run of a merge, or of a merge within it.
fn describe_parts(merged: &Value, parts: &mut Vec<LabelledLines>) {
    for part in merged.as_array().into_iter().flatten() {
        if let Some(merged) = part.get("merged") {
            describe_parts(merged, parts);
        } else {
            let started_at_s = part["started_at_s"].as_f64().unwrap_or(0.0);
            let setup = RunSetup::deserialize(&part["setup"]).ok();
            parts.push(describe(part["command"].as_str(), started_at_s, setup, false));
        }
    }
}

/// The different texts of each label, in the order in which they come.
fn by_label(parts: &[LabelledLines]) -> Vec<(&str, Vec<&str>)> {
    let mut all = Vec::<(_, Vec<_>)>::new();
    for (label, text) in parts.iter().flat_map(LabelledLines::labelled) {
        match all.iter_mut().find(|(known, _)| *known == label) {
            Some((_, texts)) if texts.contains(&text) => {}
            Some((_, texts)) => texts.push(text),
            None => all.push((label, vec![text])),
        }
    }
    all
}
