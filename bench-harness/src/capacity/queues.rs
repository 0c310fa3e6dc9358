//! Latency, from a simulation of calls that arrive at random.
//!
//! A formula for one queue would miss what matters most: a stripe sends a burst to one chain, and
//! a drive takes all that is waiting in one write. So the appends of the busiest node are followed
//! through its link, its cores and its drives, once for each copy. A copy sets out when the one
//! before it goes to its drive. What other nodes' calls also use is a queue of its own, and reads
//! slow whatever they share with writes.

use milonga_server::reactor::BLOCK;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::{Exp1, Gamma, StandardNormal};
use serde::Serialize;

use super::demand::{LoadedCluster, Resource};

/// Enough for a 99th percentile to within a few percent.
const CALLS: usize = 20_000;
/// As in a node: the bytes for which a write does not wait for the one before, and its most bytes.
const EAGER_FRAME: f64 = (256 << 10) as f64;
const LARGEST_FRAME: f64 = (2 << 20) as f64;
/// The 99th percentile of the standard normal distribution.
const NORMAL_P99: f64 = 2.326;

/// How long each kind of call takes, if the load has any.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PredictedLatencies {
    /// From asking for a token until every copy is durable.
    pub append: Option<PredictedPercentiles>,
    /// With the entry's index in the cache.
    pub read: Option<PredictedPercentiles>,
}

/// In microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PredictedPercentiles {
    /// The median.
    pub p50: f64,
    /// The 99th.
    pub p99: f64,
}

pub(super) struct SimulationResult {
    pub(super) latencies: PredictedLatencies,
    /// Bytes that a drive writes for each entry, frames' headers included.
    pub(super) written_per_entry: f64,
}

#[derive(Clone, Copy)]
struct SimulatedCall {
    began: f64,
    /// When it reaches its next stage.
    at: f64,
    /// When its copies so far are all durable.
    held: f64,
    drive: usize,
}

/// One write of a drive.
struct SimulatedWrite {
    start: f64,
    /// When the drive is free again.
    end: f64,
    bytes: f64,
}

struct QueueSimulation<'a> {
    case: &'a LoadedCluster<'a>,
    uses: Vec<(Resource, f64)>,
    random: SmallRng,
}

/// The case must be under its ceiling.
pub(super) fn simulate(case: &LoadedCluster) -> SimulationResult {
    let mut simulation =
        QueueSimulation { case, uses: case.uses(), random: SmallRng::seed_from_u64(1) };
    let (append, frames) = match case.mix.appends > 0.0 {
        true => simulation.appends(),
        false => (None, Vec::new()),
    };
    let read = (case.mix.reads > 0.0).then(|| simulation.reads(&frames));
    let written: f64 = frames.iter().flatten().map(|frame| frame.bytes).sum();
    SimulationResult {
        latencies: PredictedLatencies { append, read },
        written_per_entry: written / CALLS as f64,
    }
}

impl QueueSimulation<'_> {
    /// Also gives the writes of each drive at the end of the chains.
    fn appends(&mut self) -> (Option<PredictedPercentiles>, Vec<Vec<SimulatedWrite>>) {
        let (case, size) = (self.case, self.case.mix.size as f64);
        let (profile, [node_cores, client_cores]) = (case.profile, case.cores());
        let (cpu, round_trip) = (&profile.cpu, profile.network.round_trip);
        let (mut calls, mut frames) = (self.arrivals(), Vec::new());
        self.join(&mut calls, Resource::SequencerCpu, cpu.sequencer_token);
        delay(&mut calls, round_trip);
        for _ in 0..case.cluster.copies {
            let (sending, storing) = (cpu.client_write.of(size), cpu.node_write.of(size));
            self.join(&mut calls, Resource::ClientCpu, sending / client_cores);
            self.join(&mut calls, Resource::SharedCpu, sending + storing);
            self.join(&mut calls, Resource::ClientLink, self.wire());
            queue(&mut calls, self.wire());
            let reading = case.of_a_node().reads * cpu.node_read.of(size) / node_cores;
            queue(&mut calls, storing / node_cores / (1.0 - reading));
            // An entry's packets cross both links together, so its time on the wire counts once.
            delay(&mut calls, round_trip + self.wire() + sending + storing);
            calls.sort_by(|one, other| {
                one.drive.cmp(&other.drive).then(one.at.total_cmp(&other.at))
            });
            let drives = calls.chunk_by_mut(|one, other| one.drive == other.drive);
            frames = drives.map(|calls| self.commit(calls)).collect();
        }
        calls.iter_mut().for_each(|call| call.at = call.held);
        (Some(percentiles(&calls)), frames)
    }

    fn reads(&mut self, frames: &[Vec<SimulatedWrite>]) -> PredictedPercentiles {
        let (case, size) = (self.case, self.case.mix.size as f64);
        let (profile, [node_cores, client_cores]) = (case.profile, case.cores());
        let (asking, fetching) = (profile.cpu.client_read.of(size), profile.cpu.node_read.of(size));
        let occupancy = profile.drive.pace().occupancy(false, case.mix.fetched());
        let mut calls = vec![SimulatedCall { began: 0.0, at: 0.0, held: 0.0, drive: 0 }; CALLS];
        for (resource, service) in [
            (Resource::ClientCpu, asking / client_cores),
            (Resource::SharedCpu, asking + fetching),
            (Resource::NodeCpu, fetching / node_cores),
            (Resource::Drive, occupancy),
            (Resource::NodeLink, self.wire()),
            (Resource::ClientLink, self.wire()),
        ] {
            self.join(&mut calls, resource, service);
        }
        // A read also waits for the write that it finds under way.
        if let Some(frames @ [first, .., last]) = frames.first().map(Vec::as_slice) {
            for call in &mut calls {
                let now = self.random.random_range(first.start..=last.end);
                let latest = &frames[frames.partition_point(|frame| frame.start <= now) - 1];
                call.at += (latest.end - now).max(0.0);
            }
        }
        let device = profile.drive.read_latency.max(occupancy);
        delay(&mut calls, profile.network.round_trip + self.wire() + asking + fetching + device);
        percentiles(&calls)
    }

    /// The appends that go to the drives of one node, a stripe at a time.
    fn arrivals(&mut self) -> Vec<SimulatedCall> {
        let (storage, rate) = (self.case.profile.storage, self.case.mix.appends);
        let elsewhere = (self.case.chains() / storage.drives as f64 - 1.0) * storage.stripe as f64;
        let (gap, mut now) = (Gamma::new(elsewhere, 1.0 / rate).ok(), 0.0);
        let arrive = |index: usize| {
            if let Some(gap) = gap.filter(|_| index.is_multiple_of(storage.stripe)) {
                now += self.random.sample(gap);
            }
            now += self.random.sample::<f64, _>(Exp1) / rate;
            SimulatedCall {
                began: now,
                at: now,
                held: now,
                drive: index / storage.stripe % storage.drives,
            }
        };
        (0..CALLS).map(arrive).collect()
    }

    /// The time that an entry takes to cross a link.
    fn wire(&self) -> f64 {
        let profile = self.case.profile;
        if profile.one_machine { 0.0 } else { self.case.mix.sent() / profile.network.link }
    }

    /// Makes each call wait as one does at a resource that the whole load keeps busy.
    fn join(&mut self, calls: &mut [SimulatedCall], resource: Resource, service: f64) {
        let Some((_, share)) = self.uses.iter().find(|it| it.0 == resource && it.1 > 0.0) else {
            return;
        };
        let (mut wait, mut waits) = (0.0_f64, Vec::with_capacity(calls.len()));
        for _ in 0..calls.len() {
            wait = (wait + service - self.random.sample::<f64, _>(Exp1) * service / share).max(0.0);
            waits.push(wait);
        }
        // Neighbours in that queue are not neighbours here.
        calls.iter_mut().for_each(|call| call.at += waits[self.random.random_range(..waits.len())]);
    }

    /// Group commit on one drive, of calls that are in order. Each goes on when its write starts.
    fn commit(&mut self, mut calls: &mut [SimulatedCall]) -> Vec<SimulatedWrite> {
        let (case, drive, stored) = (self.case, self.case.profile.drive, self.case.mix.stored());
        let [writing, reading] = case.drive_time();
        let own = case.of_a_drive().appends * stored / drive.write_bandwidth;
        let bandwidth = drive.write_bandwidth * (1.0 - reading - (writing - own));
        let tail = drive.write_latency_p99.map_or(1.0, |p99| p99 / drive.write_latency.max(1e-9));
        let spread = tail.max(1.0).ln() / NORMAL_P99;
        let [eager, most] = [EAGER_FRAME, LARGEST_FRAME].map(|it| (it / stored).ceil() as usize);

        let (mut frames, mut free, mut done) = (Vec::new(), 0.0_f64, 0.0_f64);
        while let Some(first) = calls.first() {
            let start = first.at.max(calls.get(eager - 1).map_or(done, |call| call.at.min(done)));
            let count = calls.partition_point(|call| call.at <= start).min(most);
            let (size, block) = (case.mix.size, BLOCK as f64);
            let aligned = if size.is_multiple_of(BLOCK) { (count * size) as f64 } else { 0.0 };
            let bytes = ((count as f64 * stored - aligned) / block).ceil() * block + aligned;
            free = free.max(start) + bytes / bandwidth;
            let luck = (spread * self.random.sample::<f64, _>(StandardNormal)).exp();
            done = done.max(free).max(start + drive.write_latency * luck);
            frames.push(SimulatedWrite { start, end: free, bytes });
            let (frame, later) = calls.split_at_mut(count);
            frame.iter_mut().for_each(|call| (call.at, call.held) = (start, call.held.max(done)));
            calls = later;
        }
        frames
    }
}

/// Makes each call wait for those that came before it, each of which takes `service`.
fn queue(calls: &mut [SimulatedCall], service: f64) {
    calls.sort_by(|one, other| one.at.total_cmp(&other.at));
    let mut free = 0.0;
    for call in calls {
        call.at = call.at.max(free);
        free = call.at + service;
    }
}

fn delay(calls: &mut [SimulatedCall], time: f64) {
    calls.iter_mut().for_each(|call| call.at += time);
}

fn percentiles(calls: &[SimulatedCall]) -> PredictedPercentiles {
    let mut times: Vec<_> = calls.iter().map(|call| (call.at - call.began) * 1e6).collect();
    times.sort_by(f64::total_cmp);
    PredictedPercentiles { p50: times[times.len() / 2], p99: times[times.len() * 99 / 100] }
}
