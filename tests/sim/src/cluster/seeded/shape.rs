//! The cluster of a seed.

use std::time::Duration;

use fastrand::Rng;
use milonga_node::Geometry;

use crate::cluster::seed::pick;
use crate::cluster::{NodeShape, SUSPICION, Shape, TICK};

/// The drives of a cramped cluster are small enough for the workload to fill.
pub(crate) fn draw(rng: &mut Rng, is_cramped: bool) -> Shape {
    let (copies, chains) = (pick(rng, &[2, 2, 3]), pick(rng, &[1, 1, 2, 2, 3]));
    let (members, drives) = if rng.u32(..4) == 0 { (copies, chains) } else { (copies * chains, 1) };
    let racks = pick(rng, &[0, 0, 2, 3]);
    let node = |number: usize| NodeShape {
        rack: number.checked_rem(racks).map_or(String::new(), |rack| format!("rack-{rack}")),
        drives: if number < members { drives } else { 1 },
        spare: number >= members,
    };
    let (zones, zone_bytes) = if is_cramped {
        (rng.u32(5..=8), 64 << 10)
    } else {
        (1024, pick(rng, &[32, 64, 256]) << 10)
    };
    Shape {
        copies,
        min_copies: pick(rng, &[copies, copies, copies - 1]),
        stripe: pick(rng, &[1, 3, 8, 64]),
        sequencers: pick(rng, &[1, 2, 2, 2, 3]),
        has_keepers: false,
        streams_per_epoch: pick(rng, &[64, 64, 64, 64, 64, 64, 64, 3]),
        nodes: (0..members + pick(rng, &[0, 0, 1, 1, 2])).map(node).collect(),
        cores: rng.usize(1..=3),
        geometry: Geometry {
            shards: rng.u32(1..=3),
            block: pick(rng, &[1, 4, 16, 64, 4096]),
            zones,
            zone_bytes,
            journal_bytes: 64 << 10,
        },
        // Grooming writes every zone, which only small drives can afford here.
        thin: is_cramped && rng.bool(),
        index_cache_bytes: pick(rng, &[0, 1 << 20]),
        rebuild_delay: SUSPICION * pick(rng, &[0, 0, 1, 3, 1000]),
        scrub_interval: pick(rng, &[Duration::ZERO, Duration::ZERO, SUSPICION * 10]),
        max_latency: TICK * pick(rng, &[1, 1, 2, 4]),
    }
}
