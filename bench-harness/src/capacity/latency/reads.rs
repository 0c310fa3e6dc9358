//! The time of a read, from the queues on its way.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;

use super::{Quantiles, SimulatedAppends};
use crate::capacity::Resource;
use crate::capacity::cluster::LoadedCluster;
use crate::capacity::runs::{ROW, message};

const READS: usize = 10_000;

/// With the entry's index in the cache. The case must be under its ceiling.
pub(in crate::capacity) fn simulate(
    case: &LoadedCluster,
    appends: Option<&SimulatedAppends>,
) -> Quantiles {
    let (profile, size, [node_cores, client_cores]) = (case.profile, case.size(), case.cores());
    let (asking, fetching) = (profile.cpu.client_read.of(size), profile.cpu.node_read.of(size));
    let occupancy = profile.drive.pace().occupancy(false, case.fetched());
    let wire = if profile.one_machine { 0.0 } else { message(size + ROW) / profile.network.link };
    let device = profile.drive.read_latency.max(occupancy);
    let mut times = vec![profile.network.round_trip + wire + asking + fetching + device; READS];

    let random = &mut SmallRng::seed_from_u64(1);
    for (resource, share) in case.uses().into_iter().filter(|(_, share)| *share > 0.0) {
        let service = match resource {
            Resource::ClientCpu => asking / client_cores,
            Resource::NodeCpu => fetching / node_cores,
            Resource::Drive => occupancy,
            Resource::NodeLink | Resource::ClientLink => wire,
            _ => continue,
        };
        let waits = waits(service, share, random);
        // Neighbours in one queue are not neighbours in the next.
        times.iter_mut().for_each(|time| *time += waits[random.random_range(..READS)]);
    }
    // A read also waits for the write that it finds under way.
    if let Some(SimulatedAppends { writes, duration, .. }) = appends {
        for time in &mut times {
            let now = random.random_range(0.0..=*duration);
            let latest = writes[..writes.partition_point(|[start, _]| *start <= now)].last();
            *time += latest.map_or(0.0, |[_, end]| (end - now).max(0.0));
        }
    }
    Quantiles::of(times.into_iter().map(|time| (time, 1.0)).collect())
}

/// Of calls that come at random to a resource, and keep it busy for this share of the time.
fn waits(service: f64, share: f64, random: &mut SmallRng) -> Vec<f64> {
    let next = |wait: &mut f64, _| {
        *wait = (*wait + service - random.sample::<f64, _>(Exp1) * service / share).max(0.0);
        Some(*wait)
    };
    (0..READS).scan(0.0, next).collect()
}
