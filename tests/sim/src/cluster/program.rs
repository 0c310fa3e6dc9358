//! Any code that uses the log, on a machine that can fail.

use std::io;

use futures_util::stream::BoxStream;
use milonga_client::Config;
use milonga_protocol::transport::Socket;
use tokio::task::{JoinHandle, spawn_local};

use super::world::{Interface, Power};
use super::{Cluster, Machine};

/// A process that [`Cluster::launch`] started. It runs on if this is dropped.
pub struct Program<T> {
    /// The machine that it runs on, which can be paused and cut off like any other.
    pub machine: Machine,
    task: JoinHandle<T>,
    cluster: Cluster,
}

impl Cluster {
    /// Runs `main` on a new machine, with the settings that connect a client from there.
    ///
    /// Its calls are not in the history. So the script checks them itself, and neither a
    /// [`User`](super::User) nor the audit may read its entries.
    pub fn launch<T: 'static>(&self, main: impl AsyncFnOnce(Config) -> T + 'static) -> Program<T> {
        let ((machine, config), fabric) = (self.new_client(), self.world.fabric.clone());
        let task = spawn_local(async move { fabric.while_awake(machine, main(config)).await });
        Program { machine, task, cluster: self.clone() }
    }
}

impl<T> Program<T> {
    /// The connections that others make to its machine's address.
    pub async fn listen(&self) -> BoxStream<'static, io::Result<Box<dyn Socket>>> {
        Interface { fabric: self.cluster.world.fabric.clone(), machine: self.machine }
            .listen()
            .await
    }

    /// Waits for what `main` returns.
    pub async fn join(self) -> T {
        self.task.await.expect("the program does not panic")
    }

    /// `kill -9`: what it has sent still arrives.
    pub fn kill(self) {
        self.stop(Power::Killed);
    }

    /// Cuts the power: what it has sent and no server has read is lost.
    pub fn power_cut(self) {
        self.stop(Power::Off);
    }

    /// The machine stays paused, so no destructor and no task that `main` spawned can send more.
    fn stop(self, power: Power) {
        tracing::info!("{} is {power:?}", self.machine);
        let fabric = &self.cluster.world.fabric;
        fabric.change_machine(self.machine, |it| (it.power, it.paused) = (power, true));
        self.task.abort();
    }
}
