//! The objects that one run has on a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use milonga_client::Client;
use milonga_local::Endpoint;
use milonga_runtime::{Config, Runtime};
use serde::{Deserialize, Serialize};

use crate::distributed::{Driver, GeneratorJob, Measured};
use crate::load::{LoadWorker, Operation};
use crate::workload::guest::after_removal;
use crate::{Load, Result, Testbed, Timing};

/// The default wait for a hole's writer, and for a commit's decision.
const PATIENCE: Duration = Duration::from_millis(100);

/// How records go into the log. The default is the runtime's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Packing {
    /// The most that share an entry.
    pub(crate) records_per_entry: Option<usize>,
    /// The size that entries are padded to.
    pub(crate) pad_to: Option<usize>,
    /// Whether hosts never write a checkpoint.
    pub(crate) no_checkpoints: bool,
}

impl Packing {
    /// As in the Tango paper's experiments.
    pub(crate) const PAPER: Self =
        Self { records_per_entry: Some(4), pad_to: Some(4096), no_checkpoints: true };
}

/// Names that nobody else uses, and the means to open them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ObjectScope {
    pub(super) endpoint: Endpoint,
    packing: Packing,
    /// How many times slower the hardware has been made. Timeouts that race it follow suit.
    pub(super) scale: f64,
    prefix: String,
    /// Whether the cluster outlives the run.
    shared: bool,
}

impl ObjectScope {
    pub(super) fn new(testbed: &Testbed, packing: Packing) -> Self {
        Self {
            endpoint: testbed.endpoint.clone(),
            packing,
            scale: testbed.scale(),
            prefix: format!("bench/{:016x}/", fastrand::u64(..)),
            shared: testbed.is_shared(),
        }
    }

    /// The same objects, through runtimes that pack otherwise.
    pub(super) fn with_packing(&self, packing: Packing) -> Self {
        Self { packing, ..self.clone() }
    }

    pub(super) fn name(&self, number: usize) -> String {
        format!("{}{number}", self.prefix)
    }

    /// A runtime with connections of its own, on the current thread's executor.
    pub(super) fn runtime(&self) -> BoxFuture<'_, Result<Runtime>> {
        Box::pin(async move {
            let Packing { records_per_entry, pad_to, no_checkpoints } = self.packing;
            let patience = PATIENCE.mul_f64(self.scale);
            let mut config = Config::default().decision_timeout(patience);
            config = records_per_entry.into_iter().fold(config, Config::records_per_entry);
            config = pad_to.into_iter().fold(config, Config::pad_entries_to);
            if no_checkpoints {
                config = config.checkpoint_after(u64::MAX);
            }
            let client =
                Client::connect_with(self.endpoint.config().hole_timeout(patience)).await?;
            Ok(Runtime::new(client, config))
        })
    }

    /// Repeats an operation through what `open` makes of a runtime of its own.
    pub(super) async fn repeat<T: Send + Sync + 'static, F: Future<Output = Result<T>>>(
        self,
        worker: LoadWorker,
        operation: Arc<impl Operation<T>>,
        open: impl FnOnce(Runtime) -> F,
    ) -> Result<()> {
        let (runtime, all_measured) = (self.runtime().await?, worker.all_measured());
        worker.repeat_through(Arc::new(open(runtime.clone()).await?), operation).await?;
        all_measured.await;
        runtime.close().await;
        Ok(())
    }

    /// Runs a job on these objects, and then leaves.
    pub(super) async fn measure<J: GeneratorJob>(
        &self,
        driver: &Driver,
        load: Load,
        timing: Timing,
        job: &J,
    ) -> Result<Measured<J::Output>> {
        self.leave(driver.measure(load, timing, job).await).await
    }

    /// Leaves a shared cluster with none of these objects, and passes on how the workload ended.
    pub(super) async fn leave<T>(&self, ended: Result<T>) -> Result<T> {
        if !self.shared {
            return ended;
        }
        let otherwise =
            format!("its objects, whose names start with {}, could not be deleted", self.prefix);
        after_removal(ended, self.delete_all().await, &otherwise)
    }

    fn delete_all(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let runtime = self.runtime().await?;
            for object in runtime.list().await? {
                if object.name.starts_with(&self.prefix) {
                    runtime.delete(&object.name).await?;
                }
            }
            runtime.close().await;
            Ok(())
        })
    }
}
