//! Pacing work by what it costs.

use std::time::Duration;

use milonga_protocol::wire::Fullness;

const LONGEST_REST: Duration = Duration::from_secs(30);

/// How long the last two rounds of some work took. The shorter counts, so that one which met a
/// failover causes no long rest.
#[derive(Default)]
pub(crate) struct Cost([Duration; 2]);

impl Cost {
    pub(crate) fn note(&mut self, took: Duration) {
        self.0 = [self.0[1], took];
    }

    /// How long to leave the cluster alone before the next round.
    pub(crate) fn rest(&self, fullness: Fullness) -> Duration {
        let times = if fullness == Fullness::Ample { 16 } else { 1 };
        LONGEST_REST.min(self.0[0].min(self.0[1]) * times)
    }
}
