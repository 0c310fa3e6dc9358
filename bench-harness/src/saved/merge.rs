//! Several runs as one.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{Difference, FORMAT, Run, RunOutcome};
use crate::latency::hlog::LONGEST_RUN;
use crate::report::{LabelledLines, command_line};
use crate::{Error, Result, Summary};

/// Runs that are merged often come from several hosts, each with its own generators.
const EXPECTED_DIFFERENCES: [&str; 2] = ["generators", "setup.host.name"];

impl Run {
    /// Adds up the histograms of runs of one workload.
    ///
    /// They are laid out by their clocks, less any time in which none ran. So the rates of runs
    /// that were side by side add up, and those of runs in a row are averaged.
    pub fn merge(mut runs: Vec<Self>) -> Result<Self> {
        runs.sort_by(|a, b| a.summary.started_at_s.total_cmp(&b.summary.started_at_s));
        let first =
            runs.first().ok_or_else(|| Error::Settings("there are no runs to merge".into()))?;
        for [a, b] in runs.array_windows() {
            let problem = if a.workload != b.workload {
                format!("a run of {} cannot be merged with one of {}", a.workload, b.workload)
            } else if a.testbed != b.testbed {
                format!(
                    "runs on different testbeds cannot be merged: {:?} and {:?}",
                    a.testbed, b.testbed
                )
            } else if (a.summary.started_at_s, a.summary.ops)
                == (b.summary.started_at_s, b.summary.ops)
            {
                "the same run is given twice".into()
            } else {
                continue;
            };
            return Err(Error::Settings(problem));
        }
        if runs.iter().map(|run| run.summary.duration_s).sum::<f64>() > LONGEST_RUN.as_secs_f64() {
            return Err(Error::Settings("these runs last too long to be merged".into()));
        }

        let (mut summary, mut warnings) = (Summary::default(), Vec::new());
        let mut end = first.summary.started_at_s;
        for Self { summary: part, warnings: own, .. } in &runs {
            let overlap = (end - part.started_at_s).clamp(0.0, summary.duration_s);
            summary.absorb(part, Duration::from_secs_f64(summary.duration_s - overlap));
            end = end.max(part.started_at_s + part.duration_s);
            warnings.extend(own.iter().cloned());
        }
        let differences = runs.array_windows().flat_map(|[a, b]| Difference::between([a, b]));
        let unexpected = differences.filter(|it| !EXPECTED_DIFFERENCES.contains(&&*it.name));
        warnings.extend(unexpected.map(|it| format!("the runs differ in {}", it.name)));
        if runs.iter().any(|run| !run.findings.sweep.is_empty()) {
            warnings.push("of a sweep or a search, only the run that it reports is merged".into());
        }
        warnings.sort();
        warnings.dedup();

        let part = |run: &Self| {
            let Summary { started_at_s, duration_s, ops, .. } = run.summary;
            let mut part = run.rest.clone();
            part.extend(
                [
                    ("started_at_s", json!(started_at_s)),
                    ("duration_s", json!(duration_s)),
                    ("ops", json!(ops)),
                    ("command", json!(run.command)),
                    ("outcome", json!(run.outcome)),
                ]
                .map(|(name, value)| (name.into(), value)),
            );
            Value::Object(part)
        };
        let mut rest = first.rest.clone();
        runs.iter().for_each(|run| keep_shared(&mut rest, &run.rest));
        rest.insert("merged".into(), runs.iter().map(part).collect());
        // The first release did not say what its calls were.
        let counted = runs.iter().map(|run| &run.counted).find(|counted| *counted != "calls");
        let (counted, mut lines) = (counted.unwrap_or(&first.counted), LabelledLines::default());
        lines.add_throughput(&summary, counted, None);
        let merged = Self {
            format: FORMAT,
            workload: first.workload.clone(),
            // That each run met a target does not show that their sum would.
            outcome: runs.iter().map(|run| run.outcome).fold(RunOutcome::Done, Ord::max),
            failure: runs.iter().find_map(|run| run.failure.clone()),
            command: Some(command_line()),
            testbed: first.testbed.clone(),
            counted: counted.clone(),
            summary,
            warnings,
            rest,
            lines,
            ..Self::default()
        };
        Ok(merged.concluded())
    }
}

/// Leaves in `ours` what `theirs` has too.
fn keep_shared(ours: &mut Map<String, Value>, theirs: &Map<String, Value>) {
    ours.retain(|name, value| match (value, theirs.get(name)) {
        (Value::Object(ours), Some(Value::Object(theirs))) => {
            keep_shared(ours, theirs);
            true
        }
        (ours, theirs) => Some(&*ours) == theirs,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two seconds of calls that all took `millis`.
    fn run(started_at_s: f64, ops: u64, millis: u64) -> Run {
        let mut summary = Summary { ops, started_at_s, duration_s: 2.0, ..Summary::default() };
        (0..ops).for_each(|_| {
            summary.timeline.record(Duration::ZERO, Duration::from_millis(millis), 1)
        });
        summary.latency_us = summary.timeline.total();
        Run { format: FORMAT, workload: "append".into(), summary, ..Run::default() }
    }

    #[test]
    fn rates_add_up_side_by_side_and_are_averaged_in_a_row() {
        let rate = |second| {
            Run::merge(vec![run(second, 300, 1), run(50.0, 100, 1)]).unwrap().summary.ops_per_s
        };
        assert_eq!([50.0, 50.5, 9000.0, 3.0].map(rate), [200.0, 160.0, 100.0, 100.0]);
    }

    #[test]
    fn percentiles_come_from_the_merged_counts_of_the_files() {
        let directory = tempfile::tempdir().unwrap();
        let through_files = |run: Run| {
            run.save(directory.path()).and_then(|()| Run::load(directory.path())).unwrap()
        };
        let merged = Run::merge([run(1.0, 995, 1), run(7.0, 5, 80)].map(through_files).into());
        let Summary { latency_us, timeline, .. } = through_files(merged.unwrap()).summary;
        assert_eq!([0.99, 0.999].map(|share| latency_us.quantile(share).as_millis()), [1, 80]);
        assert_eq!(timeline.during(Duration::from_secs(2)..Duration::MAX).count(), 5);
    }

    #[test]
    fn what_does_not_belong_together_is_refused() {
        for other in [run(1.0, 5, 1), Run { workload: "read".into(), ..run(9.0, 5, 1) }] {
            assert!(matches!(Run::merge(vec![run(1.0, 5, 1), other]), Err(Error::Settings(_))));
        }
    }
}
