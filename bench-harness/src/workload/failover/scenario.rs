//! One fault, from the load before it to the check after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{LocalBoxFuture, OptionFuture};
use milonga_local::{Endpoint, LocalCluster, ServerProcess, ServerRole};
use milonga_protocol::wire::{Address, Layout};
use tokio::time::{sleep, timeout};

use super::recovery::{FaultRecovery, Rebuild};
use super::takeover::TakeoverObserver;
use super::victim::{ServerFault, Victim, does_without, holds, is_whole};
use crate::arithmetic::{millis, ratio};
use crate::load::CpuCounters;
use crate::meter::cpu_time;
use crate::workload::EntrySpec;
use crate::workload::appender::{CheckedAppender, POLL, WhenSpent};
use crate::{Error, Load, Result, Testbed, Timing};

/// Shares of the drives' free space: what may have been used by the end of the stored data, of the
/// warm-up, of the load before the fault, and of all the load.
const STORED: f64 = 0.2;
const WARMED: f64 = 0.25;
const FAULTED: f64 = 0.35;
const BUDGET: f64 = 0.85;
/// What the stored data may use if nothing is appended after it.
const STORED_IF_IDLE: f64 = 0.6;
/// How long each step of a recovery may take, beyond the suspicion timeout.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long the load goes on at full strength, so that the last change of epoch shows in the gap.
const AFTERMATH: Duration = Duration::from_millis(250);

/// The load that a fault meets.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    /// How hard.
    pub(crate) load: Load,
    /// How long the load runs before the fault, at most.
    pub(crate) timing: Timing,
    /// Of what.
    pub(crate) entries: EntrySpec,
    /// Bytes that are stored before the load starts, at full speed.
    pub(crate) data: u64,
    /// Whether nothing is appended after that, so that a rebuild has the drives to itself.
    pub(crate) idle: bool,
}

/// How far the load had got at some moment.
#[derive(Clone, Copy)]
struct LoadPosition {
    at: Instant,
    acknowledged: u64,
    /// The moment, or the end of the load if that came first.
    loaded_until: Instant,
}

impl LoadPosition {
    fn now(appender: &CheckedAppender) -> Self {
        let (history, at) = (appender.history(), Instant::now());
        let ended = history.last_acknowledged.filter(|_| appender.is_spent());
        Self { at, acknowledged: history.acknowledged, loaded_until: ended.unwrap_or(at) }
    }

    fn rate_since(&self, earlier: &Self) -> Option<f64> {
        let time = self.loaded_until.saturating_duration_since(earlier.at);
        ratio((self.acknowledged - earlier.acknowledged) as f64, time.as_secs_f64())
    }
}

/// Runs the scenario on a new cluster with a spare and no rebuild delay, and leaves it a server short.
/// Lost or doubled entries are not an error here: they are in the result's verdict.
pub(crate) fn run<'a>(
    testbed: &'a mut Testbed,
    scenario: &'a Scenario,
    role: Victim,
    fault: ServerFault,
) -> LocalBoxFuture<'a, Result<FaultRecovery>> {
    Box::pin(async move {
        let suspicion = testbed.own()?.cluster_file().suspicion_timeout;
        let appender = CheckedAppender::new(testbed, scenario.entries, WhenSpent::Stop).await?;
        let free = testbed.free_bytes().await?;
        let share = if scenario.idle { STORED_IF_IDLE } else { STORED };
        let stored = scenario.entries.holding(scenario.data, free, share)?;
        let count_at = |share: f64| {
            stored
                + scenario
                    .entries
                    .fitting(((free as f64 * share) as u64).saturating_sub(scenario.data))
        };
        appender.store(testbed, &scenario.load, stored).await?;
        appender.allow(if scenario.idle { 0 } else { count_at(BUDGET) - stored });

        let mut generator = appender.connect(testbed, &scenario.load).await?;
        generator.warm_up();
        let _ = generator
            .during(timeout(scenario.timing.warmup, appender.reach(count_at(WARMED))))
            .await?;
        generator.measure();
        let measured = LoadPosition::now(&appender);
        let _ = generator
            .during(timeout(scenario.timing.duration, appender.reach(count_at(FAULTED))))
            .await?;

        let before = testbed.layout().await?;
        let victim = role.find(&before).expect("a layout that is served has every role");
        let cluster = testbed.own()?;
        let logged = controller_logs(cluster)?;
        let mut survivors = cluster.endpoint();
        survivors.servers.retain(|server| *server != victim);
        let standby = sequencers(cluster).find(|server| server.address != victim);
        let observer =
            standby.filter(|_| role == Victim::Sequencer).map(|standby| TakeoverObserver {
                dialer: survivors.dialer(),
                epoch: before.epoch,
                doomed: (fault == ServerFault::Kill).then(|| victim.clone()),
                standby: standby.address.clone(),
                stream: appender.streams.first().copied(),
            });
        let takeover =
            OptionFuture::from(observer.map(TakeoverObserver::start)).await.transpose()?;
        appender.history().longest_gap = Duration::ZERO;
        let faulted = LoadPosition::now(&appender);
        let mut cut = None;
        match fault {
            ServerFault::Kill => cluster.server(&victim).kill(),
            ServerFault::Pause => cluster.server(&victim).pause()?,
            ServerFault::Partition(network) => {
                cut = Some(network.cut_off(cluster.server(&victim).machine(), &victim)?);
            }
        }

        let here = cluster.servers().iter().filter(|server| server.machine().is_this_machine());
        let pids =
            here.filter(|server| server.address != victim).filter_map(|it| it.pid()).collect();
        let watch =
            LayoutWatch { survivors, pids, patience: PATIENCE + suspicion, appender: &appender };
        let recovery = watch.recovery(&before, &victim);
        let (evicted, whole) = generator.during(recovery).await??;
        let summary = generator.finish().await?;
        let takeover = timeout(PATIENCE, OptionFuture::from(takeover)).await;
        let unseen = |_| Error::Spoiled("the standby was not seen to grant a token".into());
        let takeover = takeover.map_err(unseen)?.transpose()?;
        // A silent server would hold up every look at the cluster from here on.
        cluster.server(&victim).kill();
        drop(cut);
        cluster.healthy().await?;

        let logs = controller_logs(cluster)?;
        let lines =
            logs.iter().zip(&logged).flat_map(|(log, old)| log.lines().skip(old.lines().count()));
        let appends_per_s_before = faulted.rate_since(&measured);
        let rebuild = (role != Victim::Sequencer).then(|| {
            let history = appender.history();
            let held = history
                .landed()
                .filter(|(at, _)| *at < evicted.layout.base && holds(&before, &victim, *at));
            let copied = held.count();
            let copied_bytes = (copied * scenario.entries.size) as u64;
            let (took, appends_per_s) =
                (whole.at - evicted.position.at, whole.rate_since(&evicted.position));
            Rebuild {
                took_ms: millis(took),
                copied_bytes,
                copy_bytes_per_s: ratio(copied_bytes as f64, took.as_secs_f64()),
                cpu_us_per_entry: ratio(evicted.servers_cpu.as_secs_f64() * 1e6, copied as f64)
                    .filter(|cpu| *cpu > 0.0),
                idle_share: evicted.idle_share,
                appends_per_s,
                append_share: appends_per_s
                    .zip(appends_per_s_before)
                    .and_then(|(now, was)| ratio(now, was)),
                load_ended_early: !scenario.idle && whole.loaded_until < whole.at,
            }
        });
        let longest_gap = appender.history().longest_gap;
        Ok(FaultRecovery {
            role,
            fault,
            longest_gap_ms: (!scenario.idle).then(|| millis(longest_gap)),
            suspicion_timeout_ms: millis(suspicion),
            reconfiguration_ms: reconfiguration_time(lines).map(millis),
            first_token_ms: takeover
                .as_ref()
                .and_then(|it| Some(millis(it.granted - it.suspected?))),
            first_token_after_fault_ms: takeover.map(|it| millis(it.granted - faulted.at)),
            full_strength_ms: millis(whole.at - faulted.at),
            epoch_changes: testbed.layout().await?.epoch.0 - before.epoch.0,
            appends_per_s_before,
            rebuild,
            // Reads go to the end of a chain, which is where a rebuilt unit joins.
            verdict: appender.audit(appender.client.read_log(None)).await?,
            summary,
        })
    })
}

/// The first layout that did without the victim, and the load when it was learned of.
struct Eviction {
    layout: Arc<Layout>,
    position: LoadPosition,
    /// What the servers and the machine did from then until the copies were restored.
    servers_cpu: Duration,
    idle_share: Option<f64>,
}

/// Follows the layouts after a fault. Servers tell of each at once, so this adds no polling delay.
struct LayoutWatch<'a> {
    survivors: Endpoint,
    /// Of those that run on this machine.
    pids: Vec<u32>,
    patience: Duration,
    appender: &'a CheckedAppender,
}

impl LayoutWatch<'_> {
    /// Waits for the eviction, for full strength, and for appends to go on after that.
    async fn recovery(
        &self,
        before: &Arc<Layout>,
        victim: &Address,
    ) -> Result<(Eviction, LoadPosition)> {
        let layout = self
            .until("the server was not replaced", before, |next| does_without(next, victim))
            .await?;
        let position = LoadPosition::now(self.appender);
        let cpu = || self.pids.iter().copied().filter_map(cpu_time).sum::<Duration>();
        let (spent, host) = (cpu(), CpuCounters::now());
        self.until("the copies were not restored", &layout, is_whole).await?;
        let whole = LoadPosition::now(self.appender);
        let (servers_cpu, idle_share) =
            (cpu().saturating_sub(spent), CpuCounters::now().since(&host).idle_share());
        let evicted = Eviction { layout, position, servers_cpu, idle_share };

        sleep(AFTERMATH).await;
        let resumed = async {
            while self.appender.history().acknowledged <= whole.acknowledged
                && !self.appender.is_spent()
            {
                sleep(POLL).await;
            }
        };
        timeout(self.patience, resumed).await.map_err(|_| {
            Error::Local(milonga_local::Error::TimedOut {
                what: "appends did not resume",
                patience: self.patience,
                why: "none was acknowledged after the cluster was whole again".into(),
            })
        })?;
        Ok((evicted, whole))
    }

    /// The first layout from `from` on that is `wanted`.
    async fn until(
        &self,
        what: &'static str,
        from: &Arc<Layout>,
        wanted: impl Fn(&Layout) -> bool,
    ) -> Result<Arc<Layout>> {
        let mut layout = from.clone();
        let follow = async {
            while !wanted(&layout) {
                layout = self.survivors.layout_after(layout.epoch).await;
            }
        };
        match timeout(self.patience, follow).await {
            Ok(()) => Ok(layout),
            Err(_) => {
                let why = format!("the cluster is still in epoch {}", layout.epoch);
                Err(milonga_local::Error::TimedOut { what, patience: self.patience, why }.into())
            }
        }
    }
}

fn sequencers(cluster: &LocalCluster) -> impl Iterator<Item = &ServerProcess> {
    cluster.servers().iter().filter(|server| server.role == ServerRole::Sequencer)
}

fn controller_logs(cluster: &LocalCluster) -> Result<Vec<String>> {
    sequencers(cluster).map(|server| Ok(server.log()?)).collect()
}

/// The `took_us` of the earliest of some controllers' log lines, which start with their times.
fn reconfiguration_time<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let took = |line: &'a str| {
        let field = line.split_whitespace().find_map(|field| field.strip_prefix("took_us="))?;
        Some((line, Duration::from_micros(field.parse().ok()?)))
    };
    lines.filter_map(took).min().map(|(_, took)| took)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_epoch_after_the_fault_counts_whichever_log_has_it() {
        let lines = [
            "10:00:03 INFO started an epoch epoch=4 took_us=900",
            "10:00:01 WARN a server is suspected",
            "10:00:02 INFO started an epoch took_us=2500 epoch=3",
        ];
        assert_eq!(reconfiguration_time(lines.into_iter()), Some(Duration::from_micros(2500)));
        assert_eq!(reconfiguration_time(lines[1..2].iter().copied()), None);
    }
}
