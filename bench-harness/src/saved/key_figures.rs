//! The findings that some workloads are run for, in which the rate is only a means.

use serde_json::{Map, Value};

use super::Run;
use crate::report::text::{factor, milliseconds};

/// A workload, a path in its JSON, and what the largest number there is.
const ALL: [(&str, &str, &str); 9] = [
    ("failover", "scenarios.longest_gap_ms", "The longest gap between two appends"),
    ("failover", "scenarios.full_strength_ms", "The longest time from a fault to full strength"),
    ("failover", "holes.took_ms", "The longest stall behind a dead client's holes"),
    ("restart", "serve_ms", "The median time to serve again after a kill"),
    ("open", "openings.open_ms", "The longest time to open the map"),
    ("select", "following.ratio", "The ratio of what a follower fetched to its map's entries"),
    ("churn", "rate_kept", "The ratio of the last quarter's rate to the second's"),
    ("reclaim", "reclaimed.back_ms", "The longest wait for space to come back"),
    ("streams", "list_ms", "The time to list the streams"),
];

/// One such finding.
pub(super) struct KeyFigure {
    pub(super) path: &'static str,
    /// What it is, to begin a sentence.
    pub(super) subject: &'static str,
    pub(super) value: f64,
}

impl Run {
    /// The most telling comes first.
    pub(super) fn key_figures(&self) -> impl Iterator<Item = KeyFigure> {
        ALL.into_iter().filter(|(workload, ..)| *workload == self.workload).filter_map(
            |(_, path, subject)| {
                Some(KeyFigure { path, subject, value: largest_in(&self.rest, path)? })
            },
        )
    }
}

/// The number at a path, for people, if that is a key figure's.
pub(super) fn show(path: &str, value: f64) -> Option<String> {
    ALL.iter().any(|(_, known, _)| *known == path).then(|| match path.ends_with("_ms") {
        true => milliseconds(value),
        false => factor(Some(value)),
    })
}

fn largest_in(fields: &Map<String, Value>, path: &str) -> Option<f64> {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    match fields.get("merged") {
        Some(runs) => largest(runs, path),
        None => largest(fields.get(name)?, rest),
    }
}

fn largest(value: &Value, path: &str) -> Option<f64> {
    match value {
        Value::Array(items) => items.iter().filter_map(|it| largest(it, path)).reduce(f64::max),
        Value::Object(fields) => largest_in(fields, path),
        value => value.as_f64(),
    }
}
