//! Whether a run measured the cluster, or the CPUs that made its load.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use procfs::process::Process;
use procfs::{CpuTime, CurrentSI, KernelStats};
use serde::{Deserialize, Serialize};

use crate::arithmetic::ratio;

/// A thread or a machine that is this busy makes calls wait for a CPU most of the time.
const SATURATED: f64 = 0.9;

/// What ran out of CPU, other than the cluster. The later is the more telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// A generator's machine.
    Host,
    /// One of a generator's threads.
    Generator,
}

impl Limit {
    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::Host => {
                "the host was the limit: the CPUs of a generator's machine were over 90% busy, so \
                 the cluster may do more with machines of its own"
            }
            Self::Generator => {
                "the generator was the limit: one of its threads was over 90% busy; deal more \
                 --clients to more --generators or --generator-threads"
            }
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::Generator => "generator",
        })
    }
}

/// How hard one generator and its machine worked while calls were counted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuUse {
    /// The generator's CPU time, in seconds.
    pub cpu_s: f64,
    /// The share of the time that its busiest thread ran.
    pub thread_busy: Option<f64>,
    /// The share of the time that the CPUs which it may use were not idle.
    pub host_busy: Option<f64>,
}

impl CpuUse {
    pub(crate) fn idle_share(&self) -> Option<f64> {
        self.host_busy.map(|busy| 1.0 - busy)
    }

    pub(super) fn limit(&self) -> Option<Limit> {
        let shares = [(self.thread_busy, Limit::Generator), (self.host_busy, Limit::Host)];
        shares.into_iter().find(|(busy, _)| *busy > Some(SATURATED)).map(|(_, limit)| limit)
    }
}

/// All the time that a CPU has accounted for, idle or not.
pub(crate) fn all_ticks(cpu: &CpuTime) -> u64 {
    let rest: u64 = [cpu.iowait, cpu.irq, cpu.softirq, cpu.steal].into_iter().flatten().sum();
    cpu.user + cpu.nice + cpu.system + cpu.idle + rest
}

/// The kernel's counters at one moment. What cannot be read is left empty.
pub(crate) struct CpuCounters {
    at: Instant,
    process: Duration,
    /// Ticks, by thread id.
    threads: BTreeMap<i32, u64>,
    idle_ticks: u64,
    all_ticks: u64,
}

impl CpuCounters {
    pub(crate) fn now() -> Self {
        let tasks = Process::myself().and_then(|process| process.tasks()).into_iter().flatten();
        let stats = tasks.filter_map(|task| task.ok()?.stat().ok());
        let process = ClockId::CLOCK_PROCESS_CPUTIME_ID.now();
        let mut usage = Self {
            at: Instant::now(),
            process: process.map(Duration::from).unwrap_or_default(),
            threads: stats.map(|stat| (stat.pid, stat.utime + stat.stime)).collect(),
            idle_ticks: 0,
            all_ticks: 0,
        };
        let cpus = KernelStats::current().map(|stats| stats.cpu_time).unwrap_or_default();
        let allowed = milonga_server::reactor::allowed_cpus().unwrap_or_default();
        for cpu in allowed.into_iter().filter_map(|number| cpus.get(number)) {
            usage.idle_ticks += cpu.idle + cpu.iowait.unwrap_or(0);
            usage.all_ticks += all_ticks(cpu);
        }
        usage
    }

    pub(crate) fn since(&self, before: &Self) -> CpuUse {
        let ticks = (self.at - before.at).as_secs_f64() * procfs::ticks_per_second() as f64;
        let rises =
            self.threads.iter().filter_map(|(id, now)| now.checked_sub(*before.threads.get(id)?));
        let idle = self.idle_ticks.saturating_sub(before.idle_ticks);
        let all = self.all_ticks.saturating_sub(before.all_ticks);
        CpuUse {
            cpu_s: self.process.saturating_sub(before.process).as_secs_f64(),
            thread_busy: rises.max().and_then(|most| Some(ratio(most as f64, ticks)?.min(1.0))),
            host_busy: ratio(all.saturating_sub(idle) as f64, all as f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saturated_thread_is_named_before_a_saturated_machine() {
        let (start, second) = (Instant::now(), procfs::ticks_per_second());
        let usage = |seconds, threads: [u64; 2], idle| CpuCounters {
            at: start + Duration::from_secs(seconds),
            process: Duration::ZERO,
            threads: (1..).zip(threads.map(|seconds| seconds * second)).collect(),
            idle_ticks: idle * second,
            all_ticks: 2 * seconds * second,
        };
        let limit = |threads, idle| usage(100, threads, idle).since(&usage(0, [0, 0], 0)).limit();
        assert_eq!(limit([60, 60], 50), None);
        assert_eq!(limit([60, 60], 5), Some(Limit::Host));
        assert_eq!(limit([1, 95], 100), Some(Limit::Generator));
        assert_eq!(limit([1, 95], 5), Some(Limit::Generator));
    }
}
