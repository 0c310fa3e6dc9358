//! Measuring another system with the loads that Milonga is measured with.

use std::sync::Arc;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::load::{Generator, LoadWorker};
use crate::{Load, Operation, Result, Summary, Timing};

/// Repeats `operation` through the clients that `connect` makes, given the number of each.
pub async fn measure_baseline<C, F>(
    load: &Load,
    timing: &Timing,
    connect: impl Fn(usize) -> F,
    operation: impl Operation<C>,
) -> Result<Summary>
where
    C: Send + Sync + 'static,
    F: Future<Output = Result<C>> + Send + 'static,
{
    let operation = Arc::new(operation);
    let drive = |worker: LoadWorker| {
        let (client, operation) = (connect(worker.index()), operation.clone());
        async move { worker.repeat_through(Arc::new(client.await?), operation).await }
    };
    let mut generator = Generator::connect(load, &CancellationToken::new(), drive).await?;
    generator.warm_up();
    generator.during(sleep(timing.warmup)).await?;
    generator.measure_for(timing.duration).await?;
    generator.complete().await
}
