//! What a cluster is made of.

use std::time::Duration;

use milonga_node::Geometry;

use super::{SUSPICION, TICK};

/// The machines and settings that a cluster starts with.
#[derive(Clone, Debug)]
pub struct Shape {
    /// The units in a chain of full strength.
    pub copies: usize,
    /// The fewest units that a chain may take appends with.
    pub min_copies: usize,
    /// Consecutive offsets that go to one chain.
    pub stripe: u32,
    /// Sequencers, each with its controller.
    pub sequencers: usize,
    /// Whether each has a keeper too.
    pub has_keepers: bool,
    /// The streams that a sequencer has room for in one epoch.
    pub streams_per_epoch: usize,
    /// The nodes.
    pub nodes: Vec<NodeShape>,
    /// The cores of each server.
    pub cores: usize,
    /// Of every drive.
    pub geometry: Geometry,
    /// Whether drives say that they are preallocated files.
    pub thin: bool,
    /// Each node's cache of indexes.
    pub index_cache_bytes: usize,
    /// How long a lost unit has to return before its ranges are copied to another.
    pub rebuild_delay: Duration,
    /// How long the background scrub takes over the log; zero for never.
    pub scrub_interval: Duration,
    /// The longest that a message takes on a sound link.
    pub max_latency: Duration,
}

/// One node.
#[derive(Clone, Debug)]
pub struct NodeShape {
    /// Its rack; empty for none.
    pub rack: String,
    /// Its drives.
    pub drives: usize,
    /// Whether it waits for another to be lost.
    pub spare: bool,
}

impl Default for NodeShape {
    fn default() -> Self {
        Self { rack: String::new(), drives: 1, spare: false }
    }
}

impl Shape {
    /// Two sequencers, and `chains` pairs of nodes. A segment holds a dozen writes or so.
    pub fn mirrored(chains: usize) -> Self {
        Self {
            copies: 2,
            min_copies: 2,
            stripe: 1,
            sequencers: 2,
            has_keepers: false,
            streams_per_epoch: 64,
            nodes: vec![NodeShape::default(); 2 * chains],
            cores: 2,
            geometry: Geometry {
                shards: 2,
                block: 64,
                zones: 512,
                zone_bytes: 64 << 10,
                journal_bytes: 64 << 10,
            },
            thin: false,
            index_cache_bytes: 1 << 20,
            rebuild_delay: SUSPICION * 1000,
            scrub_interval: Duration::ZERO,
            max_latency: TICK,
        }
    }

    /// The same with one more node, which is a spare.
    pub fn with_spare(mut self) -> Self {
        self.nodes.push(NodeShape { spare: true, ..NodeShape::default() });
        self
    }
}
