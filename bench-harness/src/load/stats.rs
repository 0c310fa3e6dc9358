//! What some clients have seen, in a form that adds up exactly.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::CpuUse;
use crate::arithmetic::ratio;
use crate::latency::packed;
use crate::{CallStep, Latency, Summary, Timeline};

/// The calls of a thread, of a generator, or of several that ran side by side.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct CallStats {
    pub(super) timeline: Timeline,
    /// In the order of [`CallStep::ALL`], as far as any has been recorded.
    #[serde(with = "packed")]
    pub(super) steps: Vec<Latency>,
    pub(super) aborts: u64,
    pub(super) errors: u64,
    pub(super) timeouts: u64,
    pub(super) first_error: Option<String>,
    pub(super) backlog: u64,
    pub(super) unsent: u64,
    pub(super) started_at: Option<SystemTime>,
    pub(super) duration: Duration,
    /// One for each generator.
    pub(crate) cpu_uses: Vec<CpuUse>,
}

impl CallStats {
    fn lasting(duration: Duration) -> Self {
        Self { timeline: Timeline::lasting(duration.saturating_mul(2)), ..Self::default() }
    }

    pub(super) fn step(&mut self, step: CallStep, took: Duration) {
        self.latency_of(step).record(took);
    }

    fn latency_of(&mut self, step: CallStep) -> &mut Latency {
        if self.steps.len() <= step as usize {
            self.steps.resize_with(step as usize + 1, Latency::default);
        }
        &mut self.steps[step as usize]
    }

    pub(super) fn fail(&mut self, ops: u64, why: String, timed_out: bool) {
        self.errors += ops;
        self.timeouts += if timed_out { ops } else { 0 };
        self.first_error.get_or_insert(why);
    }

    pub(crate) fn ops(&self) -> u64 {
        self.timeline.slices().map(|(_, slice)| slice.count()).sum()
    }

    /// Of statistics that began together.
    pub(crate) fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.timeline.overlay(&part.timeline, Duration::ZERO);
            for (step, latency) in CallStep::ALL.into_iter().zip(&part.steps) {
                sum.latency_of(step).merge(latency);
            }
            sum.aborts += part.aborts;
            sum.errors += part.errors;
            sum.timeouts += part.timeouts;
            sum.first_error = sum.first_error.or_else(|| part.first_error.clone());
            sum.backlog += part.backlog;
            sum.unsent += part.unsent;
            sum.started_at = sum.started_at.or(part.started_at);
            sum.duration = sum.duration.max(part.duration);
            sum.cpu_uses.extend_from_slice(&part.cpu_uses);
        }
        sum
    }

    pub(crate) fn summary(self) -> Summary {
        let (latency_us, duration_s) = (self.timeline.total(), self.duration.as_secs_f64());
        let started_at = self.started_at.and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let steps = CallStep::ALL.into_iter().zip(self.steps);
        Summary {
            ops: latency_us.count(),
            ops_per_s: ratio(latency_us.count() as f64, duration_s).unwrap_or(0.0),
            aborts: self.aborts,
            errors: self.errors,
            timeouts: self.timeouts,
            first_error: self.first_error,
            backlog: self.backlog,
            unsent: self.unsent,
            duration_s,
            started_at_s: started_at.unwrap_or_default().as_secs_f64(),
            latency_us,
            steps_us: steps.filter(|(_, latency)| latency.count() > 0).collect(),
            timeline: self.timeline,
            limit: self.cpu_uses.iter().filter_map(CpuUse::limit).max(),
            generators: Vec::new(),
        }
    }
}

/// Statistics for each thread of one runtime, so that its threads do not contend for a lock.
pub(super) struct ThreadStats(Vec<Mutex<CallStats>>);

impl ThreadStats {
    pub(super) fn new(threads: usize, duration: Duration) -> Self {
        Self((0..threads).map(|_| Mutex::new(CallStats::lasting(duration))).collect())
    }

    pub(super) fn of_this_thread(&self) -> MutexGuard<'_, CallStats> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        lock(match &self.0[..] {
            [only] => only,
            all => &all[THREAD.with(|thread| thread % all.len())],
        })
    }

    pub(super) fn take(&self) -> Vec<CallStats> {
        self.0.iter().map(|stats| std::mem::take(&mut *lock(stats))).collect()
    }
}

fn lock(stats: &Mutex<CallStats>) -> MutexGuard<'_, CallStats> {
    stats.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_minority_in_one_generator_is_the_tail_of_the_sum() {
        let generator = |calls: u64, millis| {
            let mut stats = CallStats { duration: Duration::from_secs(2), ..CallStats::default() };
            stats.timeline.record(Duration::ZERO, Duration::from_millis(millis), calls);
            stats.fail(1, "late".into(), millis > 1);
            serde_json::from_str::<CallStats>(&serde_json::to_string(&stats).unwrap()).unwrap()
        };
        let sum = CallStats::sum(&[generator(995, 1), generator(5, 80)]).summary();
        assert_eq!((sum.ops_per_s, sum.errors, sum.timeouts), (500.0, 2, 1));
        assert_eq!([0.99, 0.999].map(|share| sum.latency_us.quantile(share).as_millis()), [1, 80]);
    }
}
