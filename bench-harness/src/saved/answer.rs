//! What a run comes to, in sentences.

use super::key_figures::{self, KeyFigure};
use super::{Run, RunOutcome};
use crate::report::{Answer, Tone};
use crate::words::{counted, grouped, rounded, seconds, time};
use crate::{Attained, Slo, Summary, SweepRun};

impl Run {
    pub(crate) fn answer(&self) -> Answer {
        let mut answer = match &self.findings.slo {
            Some(slo) => match slo.rate {
                Some(rate) => self.target_met(slo, rate),
                None => self.target_missed(slo),
            },
            None if !self.findings.sweep.is_empty() => self.swept(),
            None => self.measured(),
        };
        let setback = match (&self.failure, self.outcome) {
            (Some(why), _) => Some(format!("The run failed: {why}.")),
            // Only a merge has this outcome and no target.
            (None, RunOutcome::TargetMissed) if self.findings.slo.is_none() => {
                Some("Target missed. One of these runs met its target at no rate.".into())
            }
            _ => None,
        };
        if let Some(headline) = setback {
            answer.details.insert(0, answer.headline);
            (answer.tone, answer.headline) = (Tone::Bad, headline);
        }
        if self.summary.errors > 0 {
            answer.doubt(format!("{} failed.", counted(self.summary.errors, "call")));
        }
        let temporary = self.rest.get("setup").map(|setup| &setup["temporary"]);
        let scale = temporary.and_then(|cluster| cluster["bed"]["scale"].as_f64());
        answer.details.extend(scale.filter(|scale| *scale > 1.0).map(|scale| {
            format!(
                "These figures are of emulated drives and links at 1/{scale} speed. Where those were \
                 the limit, multiply a rate by {scale} and divide a time by {scale}."
            )
        }));
        answer
    }

    /// Which run of a search the summary and the histograms are of, and why that one.
    pub(crate) fn reported_part(&self) -> Option<String> {
        let name = self.reported()?.name();
        Some(match self.outcome {
            RunOutcome::TargetMet => format!("{name}, the highest that met the target"),
            RunOutcome::TargetMissed => format!("{name}, which was held to no target"),
            _ => format!("{name}, which did the most"),
        })
    }

    /// What its time is made of, if that is not one run.
    pub(crate) fn joined_parts(&self) -> Option<&'static str> {
        let scenarios = self.rest.get("scenarios").and_then(|all| all.as_array());
        match self.rest.contains_key("merged") {
            true => Some("the runs that were merged, less any time in which none ran"),
            false => {
                scenarios.filter(|all| all.len() > 1).map(|_| "the faults above, one after another")
            }
        }
    }

    fn reported(&self) -> Option<&SweepRun> {
        self.findings.sweep.iter().find(|trial| trial.ops_per_s == self.summary.ops_per_s)
    }

    fn closed_loop(&self) -> Option<String> {
        let closed = self.findings.sweep.iter().find(|trial| trial.rate.is_none())?;
        Some(format!("A closed loop, with no target for latency, did {}.", self.trial(closed)))
    }

    /// As in "5,000 appends/s, with p50 1 ms and p99 2 ms".
    fn trial(&self, SweepRun { ops_per_s, latency_us, .. }: &SweepRun) -> String {
        let [p50, p99] = [latency_us.p50, latency_us.p99].map(micros);
        format!("{} {}/s, with p50 {p50} and p99 {p99}", rounded(*ops_per_s), self.counted)
    }

    fn target_met(&self, slo: &Attained, rate: f64) -> Answer {
        let (target, percentile, calls) = (&slo.target, slo.percentile(), self.summary.ops);
        let headline = format!("The highest rate that met {target} was {}/s.", rounded(rate));
        let mut answer = Answer::new(Tone::Good, headline);
        answer.details.extend(self.reported().and_then(|trial| trial.target_us).map(|latency| {
            let (latency, calls) = (micros(latency), grouped(calls));
            format!("Its {percentile} was {latency}, over {calls} {}.", self.counted)
        }));
        if target.parse().is_ok_and(|slo: Slo| calls < slo.fewest_calls()) {
            answer.doubt(format!(
                "That is too few to show a {percentile}; give a longer --duration."
            ));
        }
        let next = self.findings.sweep.iter().find(|trial| trial.rate > Some(rate));
        answer.details.extend(next.map(|next| {
            let why = match next.target_us {
                _ if !next.kept_up => "was not kept up".into(),
                Some(latency) => format!("had a {percentile} of {}", micros(latency)),
                None => "had too many calls that failed".into(),
            };
            format!("The next, {}, {why}.", next.name())
        }));
        answer.details.extend(self.closed_loop());
        answer
    }

    fn target_missed(&self, slo: &Attained) -> Answer {
        let headline = format!("Target missed. No rate that was tried met {}.", slo.target);
        let mut answer = Answer::new(Tone::Bad, headline);
        let kept_up = self.findings.sweep.iter().filter(|trial| trial.kept_up);
        let nearest = kept_up.filter_map(|trial| Some((trial.target_us?, trial)));
        answer.details.extend(nearest.min_by(|a, b| a.0.total_cmp(&b.0)).map(
            |(latency, trial)| {
                let calls = counted(trial.ops.unwrap_or(0), "call");
                let (name, percentile, latency) = (trial.name(), slo.percentile(), micros(latency));
                format!("The nearest was {name}, whose {percentile} was {latency} over {calls}.")
            },
        ));
        answer
    }

    fn swept(&self) -> Answer {
        let sweep = &self.findings.sweep;
        let is_whole =
            |trial: &&SweepRun| trial.rate.is_some() && trial.kept_up && trial.errors == 0;
        let mut whole = sweep.iter().filter(is_whole);
        let mut answer = match whole.next_back() {
            Some(highest) => Answer::new(
                Tone::Plain,
                format!("The highest rate that was kept up was {}.", self.trial(highest)),
            ),
            None => Answer::new(Tone::Doubtful, "No rate that was tried was kept up.".into()),
        };
        answer.details.extend(whole.next().map(|it| format!("The lowest was {}.", self.trial(it))));
        if sweep.last().is_some_and(|trial| is_whole(&trial)) {
            answer.details.push("No higher rate was tried, so the ceiling was not found.".into());
        }
        answer.details.extend(self.closed_loop());
        answer
    }

    fn measured(&self) -> Answer {
        let Summary { ops, ops_per_s, duration_s, latency_us: latency, .. } = &self.summary;
        let mut rate = format!("{} {}/s", rounded(*ops_per_s), self.counted);
        if latency.count() > 0 {
            let [p50, p99] = [0.5, 0.99].map(|share| time(latency.quantile(share)));
            rate += &format!(", with p50 {p50} and p99 {p99}");
        }
        let state = |KeyFigure { path, subject, value }| {
            Some(format!("{subject} was {}.", key_figures::show(path, value)?))
        };
        let mut figures = self.key_figures().filter_map(state);
        if let Some(headline) = figures.next() {
            return Answer { details: figures.collect(), ..Answer::new(Tone::Plain, headline) };
        }
        let mut answer = Answer::new(Tone::Plain, rate + ".");
        let load = self.setup().filter(|_| latency.count() > 0).map(|setup| setup.load);
        // The duration of a merge, or of a run with no generators, is not that of one steady load.
        let is_steady = !self.summary.generators.is_empty() && !self.rest.contains_key("merged");
        let steady = load.as_ref().filter(|_| is_steady);
        if !steady.map_or(self.summary.kept_up(), |load| self.summary.sustained(load)) {
            answer.tone = Tone::Doubtful;
            answer.headline = format!("The offered rate was not kept up: {}", answer.headline);
        }
        let how = match load.map(|load| (load.rate, load.clients.saturating_mul(load.in_flight))) {
            Some((Some(rate), _)) => {
                format!(", offered at {}/s and each timed from when it was due", rounded(rate))
            }
            Some((None, in_flight)) => format!(
                ", in a closed loop with {} in flight. For the latency at a given load, use --rate",
                grouped(in_flight as u64)
            ),
            None => String::new(),
        };
        let (ops, duration) = (grouped(*ops), seconds(*duration_s));
        answer.details.push(format!("That is {ops} {} in {duration}{how}.", self.counted));
        answer
    }
}

fn micros(micros: f64) -> String {
    seconds(micros / 1e6)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    fn answer_of(fields: Value) -> Answer {
        let mut run = json!(Run::default());
        fields.as_object().unwrap().iter().for_each(|(name, value)| run[name] = value.clone());
        Run::deserialize(run).unwrap().concluded().answer()
    }

    #[test]
    fn a_failed_check_comes_before_any_figure() {
        let scenarios = json!([{ "longest_gap_ms": 30.0 }, { "longest_gap_ms": 1500.0 }]);
        let answer =
            answer_of(json!({ "workload": "failover", "scenarios": scenarios, "failure": "why" }));
        let expected = "The run failed: why. The longest gap between two appends was 1.5 s.";
        assert_eq!((answer.tone, &*answer.paragraph()), (Tone::Bad, expected));
    }

    #[test]
    fn a_target_is_in_doubt_if_too_few_calls_met_it() {
        let slo = json!({ "target": "p99<2ms", "bound_us": 2e3, "rate": 30.0 });
        let tones = [99, 100].map(|ops| answer_of(json!({ "ops": ops, "slo": slo })).tone);
        assert_eq!(tones, [Tone::Doubtful, Tone::Good]);
    }

    #[test]
    fn a_sweep_is_answered_by_the_highest_rate_at_which_every_call_was_done() {
        let latency = json!({ "p50": 1e3, "p99": 2e3, "p999": 3e3, "max": 4e3 });
        let sweep = [(10, true, 0), (20, true, 0), (30, true, 1), (40, false, 0)].map(|(rate, kept_up, errors)| {
            json!({ "rate": rate, "ops_per_s": rate, "errors": errors, "kept_up": kept_up, "latency_us": latency })
        });
        let headline =
            |sweep: &[Value]| answer_of(json!({ "sweep": sweep, "counted": "puts" })).headline;
        assert!(headline(&sweep).contains("kept up was 20 puts/s"));
        assert!(headline(&sweep[2..]).starts_with("No rate"));
    }

    #[test]
    fn a_backlog_or_an_error_is_not_left_to_the_tables() {
        let tones = [json!({}), json!({ "backlog": 50 }), json!({ "errors": 1 })]
            .map(|it| answer_of(it).tone);
        assert_eq!(tones, [Tone::Plain, Tone::Doubtful, Tone::Doubtful]);
    }
}
