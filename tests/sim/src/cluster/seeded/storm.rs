//! Faults that destroy nothing, and end by themselves.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use tokio::time::{sleep, timeout};

use crate::cluster::seed::pick;
use crate::cluster::{Cluster, Fate, Machine, SUSPICION, TICK, stream};

/// Any time up to `longest`.
pub(crate) fn span(rng: &mut Rng, longest: Duration) -> Duration {
    Duration::from_millis(rng.u64(..=longest.as_millis() as u64))
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Blackout,
    RackLoss,
    Flap,
    Pause,
    ClockLeap,
    /// Any two sides.
    Partition,
    /// One server and one other machine, or all of them.
    Isolation,
    /// The active sequencer, with a client that goes on believing it.
    Exile,
    SlowDrive,
    FailedWrite,
    /// A controller dies, or hears nothing, between its seal and its layout.
    Ambush,
    StoreOutage,
    /// A client dies after its tokens, or after some units.
    DeadClient,
}

const FAULTS: [Fault; 18] = {
    use Fault::*;
    [
        Crash,
        Crash,
        Crash,
        Blackout,
        RackLoss,
        Flap,
        Pause,
        ClockLeap,
        Partition,
        Isolation,
        Isolation,
        Exile,
        SlowDrive,
        FailedWrite,
        Ambush,
        StoreOutage,
        DeadClient,
        DeadClient,
    ]
};

pub(crate) struct Storm<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) clients: Vec<Machine>,
}

impl Storm<'_> {
    /// Strikes a few times, and returns when all is as it was.
    pub(crate) async fn blow(&self, mut rng: Rng) {
        let strike = |mut rng: Rng| async move {
            sleep(span(&mut rng, SUSPICION * 4)).await;
            self.strike(pick(&mut rng, &FAULTS), &mut rng).await;
        };
        let count = rng.usize(1..=5);
        join_all((0..count).map(|_| strike(rng.fork()))).await;
    }

    async fn strike(&self, fault: Fault, rng: &mut Rng) {
        tracing::info!("fault: {fault:?}");
        let cluster = self.cluster;
        let (server, node) = (pick(rng, &cluster.servers()), pick(rng, &cluster.nodes()));
        let everyone = [&cluster.servers()[..], &self.clients, &[Machine::Store]].concat();
        // Some end before anyone notices, and some long after everyone has.
        let duration = span(rng, SUSPICION * pick(&mut rng.clone(), &[1, 3, 3, 5]));
        match fault {
            Fault::Crash => self.crash(&[server], duration, rng).await,
            Fault::Blackout => {
                cluster.power_cut(&cluster.servers()).await;
                let restart = |(server, delay)| async move {
                    sleep(delay).await;
                    cluster.start(&[server]).await;
                };
                join_all(
                    cluster.servers().into_iter().map(|it| (it, span(rng, duration))).map(restart),
                )
                .await;
            }
            Fault::RackLoss => {
                let mut rack = cluster.nodes();
                rack.retain(|other| cluster.spec(*other).rack == cluster.spec(node).rack);
                self.crash(&rack, duration, rng).await;
            }
            Fault::Flap => {
                for _ in 0..3 {
                    self.crash(&[server], span(rng, SUSPICION), rng).await;
                    sleep(span(rng, SUSPICION)).await;
                }
            }
            Fault::Pause => {
                let client = pick(rng, &self.clients);
                let sleeper = pick(rng, &[server, server, client]);
                cluster.set_paused(sleeper, true);
                sleep(duration).await;
                cluster.set_paused(sleeper, false);
            }
            Fault::ClockLeap => cluster.leap_clock(pick(rng, &cluster.sequencers())),
            Fault::Partition => {
                let (left, right): (Vec<_>, Vec<_>) = everyone.iter().partition(|_| rng.bool());
                self.sever(&left, &right, duration, rng).await;
            }
            Fault::Isolation => {
                let others = if rng.bool() { vec![pick(rng, &everyone)] } else { everyone };
                self.sever(&[server], &others, duration, rng).await;
            }
            Fault::Exile => {
                let mut exiles = vec![cluster.active(), pick(rng, &self.clients)];
                exiles.extend(rng.bool().then_some(node));
                let rest: Vec<_> = everyone.into_iter().filter(|it| !exiles.contains(it)).collect();
                self.sever(&exiles, &rest, duration + SUSPICION, rng).await;
            }
            Fault::SlowDrive => {
                let bay = pick(rng, &cluster.bays(node));
                bay.lag.set(span(rng, SUSPICION * pick(&mut rng.clone(), &[1, 1, 5])));
                sleep(duration).await;
                bay.lag.set(Duration::ZERO);
            }
            Fault::FailedWrite => {
                let drive = pick(rng, &cluster.bays(node)).drive();
                if rng.bool() {
                    drive.fail_write_after(rng.u64(..4))
                } else {
                    drive.fail_rest_of_write_after(rng.u64(..4))
                }
                sleep(duration).await;
                drive.fail_write_after(u64::MAX);
                drive.fail_rest_of_write_after(u64::MAX);
                // The drive may have been moved meanwhile.
                let has_it =
                    |it: &Machine| cluster.bays(*it).iter().any(|bay| bay.drive().is(&drive));
                let holder = cluster.nodes().into_iter().find(has_it).unwrap_or(node);
                self.crash(&[holder], TICK, rng).await;
            }
            Fault::Ambush => {
                let proposer =
                    cluster.store().ambush(pick(rng, &[Fate::Lost, Fate::Late, Fate::Unanswered]));
                let mut luck = rng.fork();
                let ambush = async {
                    if let Ok(Ok(proposer @ Machine::Sequencer(_))) =
                        timeout(SUSPICION * 3, proposer).await
                        && luck.u32(..4) > 0
                    {
                        self.crash(&[proposer], duration, &mut luck).await;
                    }
                };
                join(self.crash(&[node], duration, rng), ambush).await;
            }
            Fault::StoreOutage => {
                let mut cut_off = cluster.sequencers();
                cut_off.retain(|_| rng.u32(..4) > 0);
                self.sever(&cut_off, &[Machine::Store], duration, rng).await;
            }
            Fault::DeadClient => self.leave_holes(rng).await,
        }
    }

    async fn crash(&self, machines: &[Machine], duration: Duration, rng: &mut Rng) {
        if rng.bool() {
            self.cluster.kill(machines).await
        } else {
            self.cluster.power_cut(machines).await
        }
        sleep(duration).await;
        self.cluster.start(machines).await;
    }

    async fn sever(&self, left: &[Machine], right: &[Machine], duration: Duration, rng: &mut Rng) {
        let directions = rng.u32(..4);
        let _outward = (directions != 0).then(|| self.cluster.cut_one_way(left, right));
        let _inward = (directions != 1).then(|| self.cluster.cut_one_way(right, left));
        sleep(duration).await;
    }

    async fn leave_holes(&self, rng: &mut Rng) {
        let Ok(user) = self.cluster.user_with(|config| config.timeout(SUSPICION)).await else {
            return;
        };
        let mut unreached = self.cluster.nodes();
        unreached.retain(|_| rng.u32(..3) > 0);
        let _cut = self.cluster.cut_one_way(&[user.machine], &unreached);
        let streams = Vec::from_iter((0..rng.usize(1..12)).map(|_| [stream(rng.u8(..2))]));
        let appends = join_all(streams.iter().map(|streams| user.append(streams)));
        let _ = timeout(TICK * rng.u32(4..16), appends).await;
        user.die();
    }
}
