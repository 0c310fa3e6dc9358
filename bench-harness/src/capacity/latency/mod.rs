//! How long calls take.
//!
//! The simulations know drives, links and batching. They know no scheduler, kernel or stall, so by
//! themselves they give only a floor. A sweep says how much a real cluster adds to that.

pub(super) mod appends;
pub(super) mod reads;

use serde::Serialize;

pub(super) use self::appends::SimulatedAppends;

/// How long each kind of call takes, if the load has any and the model has a basis for it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PredictedLatencies {
    /// From the call until every copy is durable.
    pub append: Option<PredictedPercentiles>,
    /// With the entry's index in the cache.
    pub read: Option<PredictedPercentiles>,
    /// Of an attempt that commits.
    pub transaction: Option<PredictedPercentiles>,
}

/// In microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PredictedPercentiles {
    /// The median.
    pub p50: f64,
    /// The 99th.
    pub p99: f64,
    /// What they rest on.
    pub basis: LatencyBasis,
    /// The least and the most to expect of the median. A floor has none.
    pub p50_range: Option<[f64; 2]>,
    /// The same of the 99th.
    pub p99_range: Option<[f64; 2]>,
}

/// What a latency rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LatencyBasis {
    /// The profile alone. A real cluster is slower.
    Floor,
    /// A sweep.
    Sweep,
}

impl PredictedLatencies {
    /// Each, with the name of its kind of call.
    pub fn each(&self) -> [(&'static str, Option<PredictedPercentiles>); 3] {
        [("append", self.append), ("read", self.read), ("transaction", self.transaction)]
    }
}

impl PredictedPercentiles {
    /// What a target is held against: the top of the range, or the floor.
    pub(super) fn worst_p99(&self) -> f64 {
        self.p99_range.map_or(self.p99, |[_, most]| most)
    }
}

/// The median and the 99th percentile, in microseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quantiles(pub(super) [f64; 2]);

impl Quantiles {
    /// Of some times in seconds, each with its weight.
    fn of(mut samples: Vec<(f64, f64)>) -> Self {
        samples.sort_by(|one, other| one.0.total_cmp(&other.0));
        let total: f64 = samples.iter().map(|(_, weight)| weight).sum();
        Self([0.5, 0.99].map(|share| {
            let mut below = 0.0;
            let found = samples.iter().find(|(_, weight)| {
                below += weight;
                below >= share * total
            });
            found.expect("a simulation times some calls").0 * 1e6
        }))
    }

    pub(super) fn as_floor(self) -> PredictedPercentiles {
        let Self([p50, p99]) = self;
        let basis = LatencyBasis::Floor;
        PredictedPercentiles { p50, p99, basis, p50_range: None, p99_range: None }
    }
}
