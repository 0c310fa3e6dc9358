//! The objects that one run has on a cluster.

use milonga_runtime::{Config, Runtime};

use crate::{Endpoint, Error, Result, Testbed};

/// Names that nobody else uses, and the means to open them.
#[derive(Clone)]
pub(super) struct Tenancy {
    pub(super) endpoint: Endpoint,
    config: Config,
    prefix: String,
    /// Whether the cluster outlives the run.
    shared: bool,
}

impl Tenancy {
    pub(super) fn new(testbed: &Testbed, records_per_entry: Option<usize>) -> Self {
        Self {
            endpoint: testbed.endpoint.clone(),
            config: records_per_entry
                .into_iter()
                .fold(Config::default(), Config::records_per_entry),
            prefix: format!("bench/{:016x}/", fastrand::u64(..)),
            shared: testbed.is_shared(),
        }
    }

    pub(super) fn name(&self, number: usize) -> String {
        format!("{}{number}", self.prefix)
    }

    /// A runtime with connections of its own, on the current thread's executor.
    pub(super) async fn runtime(&self) -> Result<Runtime> {
        Ok(Runtime::new(self.endpoint.client().await?, self.config.clone()))
    }

    /// Leaves a shared cluster with none of these objects, and passes on how the workload ended.
    pub(super) async fn leave<T>(&self, ended: Result<T>) -> Result<T> {
        if !self.shared {
            return ended;
        }
        match (ended, self.delete_all().await) {
            // Objects that stay behind matter more to the user than their own Ctrl-C.
            (Ok(_) | Err(Error::Interrupted), Err(why)) => Err(Error::Spoiled(format!(
                "its objects, whose names start with {}, could not be deleted: {why}",
                self.prefix
            ))),
            (ended, _) => ended,
        }
    }

    async fn delete_all(&self) -> Result<()> {
        let runtime = self.runtime().await?;
        for object in runtime.list().await? {
            if object.name.starts_with(&self.prefix) {
                runtime.delete(&object.name).await?;
            }
        }
        runtime.close().await;
        Ok(())
    }
}
