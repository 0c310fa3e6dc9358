//! Measuring a load whose one generator is this process.

use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::Generator;
use crate::meter::Reading;
use crate::{ClusterSetup, Cost, Host, Load, Report, Result, Setup, Summary, Testbed, Timing};

/// A measured interval.
pub(crate) struct Interval {
    pub(crate) summary: Summary,
    pub(crate) cost: Cost,
    pub(crate) warmup: Duration,
}

impl Interval {
    pub(crate) fn report<T>(self, workload: &'static str, details: T, setup: Setup) -> Report<T> {
        let setup = Setup { warmup_s: self.warmup.as_secs_f64(), ..setup };
        Report { workload, summary: self.summary, details, cost: Some(self.cost), setup }
    }
}

impl Testbed {
    /// Warms up, for at least as long as `warmed` takes if it is given, and then measures.
    pub(crate) async fn measure(
        &self,
        mut generator: Generator,
        timing: &Timing,
        warmed: Option<impl Future<Output = ()>>,
    ) -> Result<Interval> {
        let start = Instant::now();
        let mut warmup = Duration::ZERO;
        if !timing.warmup.is_zero() || warmed.is_some() {
            generator.warm_up();
            generator.during(join(sleep(timing.warmup), join_all(warmed))).await?;
            warmup = start.elapsed();
        }
        let before = generator.during(Reading::take(self)).await??;
        generator.measure();
        generator.during(sleep(timing.duration)).await?;
        generator.drain().await?;
        let after = generator.during(Reading::take(self)).await??;
        let summary = generator.complete().await?;
        let cost = after.since(&before, summary.ops);
        Ok(Interval { summary, cost, warmup })
    }

    /// With the size of what each call wrote or read, and no warm-up.
    pub(crate) fn setup(&self, load: &Load, size: Option<usize>, streams: usize) -> Setup {
        Setup {
            load: *load,
            size,
            streams,
            warmup_s: 0.0,
            crowd: self.crowd,
            tls: self.endpoint.tls.is_some(),
            temporary: self
                .platform()
                .zip(self.owned.as_ref())
                .map(|(on, cluster)| ClusterSetup::new(on, cluster)),
            host: Host::current(),
        }
    }
}
