//! Several runs as one.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::compare::is_setting;
use super::{FORMAT, Run};
use crate::latency::hlog::LONGEST_RUN;
use crate::{Error, Result, SearchResults, Summary};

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
        let settings = |run: &Self| {
            BTreeSet::from_iter(run.facts().into_iter().filter(|(name, _)| is_setting(name)))
        };
        for [a, b] in runs.array_windows() {
            let differing = &settings(a) ^ &settings(b);
            warnings.extend(differing.iter().map(|(name, _)| format!("the runs differ in {name}")));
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
                ]
                .map(|(name, value)| (name.into(), value)),
            );
            Value::Object(part)
        };
        let mut rest = first.rest.clone();
        runs.iter().for_each(|run| keep_shared(&mut rest, &run.rest));
        rest.insert("merged".into(), runs.iter().map(part).collect());
        let (workload, findings) = (first.workload.clone(), SearchResults::default());
        Ok(Self {
            format: FORMAT,
            workload,
            testbed: first.testbed.clone(),
            summary,
            findings,
            warnings,
            rest,
        })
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
        let (workload, findings) = ("append".into(), SearchResults::default());
        Run {
            format: FORMAT,
            workload,
            testbed: "local".into(),
            summary,
            findings,
            warnings: Vec::new(),
            rest: Map::new(),
        }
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
