//! Where two runs were set up differently.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Run;
use crate::words::counted;

/// The settings that workloads report beside their findings, outside `setup`.
const OWN_SETTINGS: [&str; 17] = [
    "batch",
    "common",
    "copies",
    "cross",
    "distribution",
    "followed",
    "in_order",
    "keys",
    "objects",
    "ordered",
    "pad_to",
    "partitions",
    "protocol",
    "read_share",
    "records_per_entry",
    "remote_reads",
    "request",
];

/// Settings that the first release lacked, with the value that it behaved as.
const IMPLIED: [(&str, &str); 5] = [
    ("followed", "false"),
    ("in_order", "false"),
    ("ordered", "false"),
    ("setup.multi_threaded", "false"),
    ("setup.ops_per_call", "1"),
];
/// What the first release did not record, so that only runs which both have it can differ in it.
const UNRECORDED: [&str; 5] = [
    "setup.given.",
    "setup.host.cpu",
    "setup.host.memory_bytes",
    "setup.host.name",
    "setup.temporary.backing",
];

/// One setting in which two runs differ.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// Its path in a run's JSON.
    pub name: String,
    /// In each run that has it.
    pub values: [Option<String>; 2],
}

impl Difference {
    pub(super) fn between(runs: [&Run; 2]) -> Vec<Self> {
        let mut settings = BTreeMap::<_, [Option<String>; 2]>::new();
        for (nth, run) in runs.into_iter().enumerate() {
            for (name, value) in run.settings() {
                settings.entry(name).or_default()[nth] = Some(value);
            }
        }
        let differ = |(name, [a, b]): &(String, [Option<String>; 2])| {
            let is_known = a.is_some() && b.is_some();
            a != b && (is_known || !UNRECORDED.iter().any(|path| name.starts_with(path)))
        };
        settings.into_iter().filter(differ).map(|(name, values)| Self { name, values }).collect()
    }

    /// Its name and its values, for people.
    pub fn cells(&self) -> [String; 3] {
        let [a, b] = self.values.each_ref().map(|value| match value {
            Some(text) if text.contains('\n') => {
                format!("a text of {}", counted(text.len() as u64, "byte"))
            }
            Some(text) => text.clone(),
            None => "none".into(),
        });
        [self.name.clone(), a, b]
    }
}

impl Run {
    fn settings(&self) -> BTreeMap<String, String> {
        let own = [
            ("workload", Some(self.workload.clone())),
            ("testbed", Some(self.testbed.clone())),
            ("generators", Some(self.summary.generators.len().to_string())),
            ("slo.target", self.findings.slo.as_ref().map(|slo| slo.target.clone())),
        ];
        let mut settings =
            BTreeMap::from_iter(IMPLIED.map(|(name, value)| (name.into(), value.into())));
        settings.extend(self.facts().into_iter().filter(|(name, _)| is_setting(name)));
        settings.extend(own.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        settings
    }
}

/// Two runs never have the same temporary directory or ports, or quite the same warm-up.
fn is_setting(path: &str) -> bool {
    let is_incidental =
        path.ends_with(".directory") || path.ends_with(".warmup_s") || path.contains(".servers[");
    OWN_SETTINGS.contains(&path) || path.starts_with("setup.") && !is_incidental
}
