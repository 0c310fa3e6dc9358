//! A runtime on a machine that can fail.

use std::ops::Deref;

use milonga_client::{Client, Config as LogConfig};
use milonga_runtime::{Config, Error, Runtime, Server};
use tokio::sync::oneshot;

use crate::cluster::{Cluster, Machine, Program};

/// A [`Runtime`] on a machine of its own.
pub struct Process {
    /// It can be paused and cut off like any other.
    pub machine: Machine,
    runtime: Runtime,
    program: Program<()>,
}

impl Process {
    /// Connects a new runtime, whose seed is that of no other in the run.
    pub async fn start(
        cluster: &Cluster,
        log: impl FnOnce(LogConfig) -> LogConfig + 'static,
        config: Config,
    ) -> Result<Self, Error> {
        let (connected, client) = oneshot::channel();
        let program = cluster.launch(async move |config| {
            let _ = connected.send(Client::connect_with(log(config)).await);
        });
        let machine @ Machine::Client(number) = program.machine else {
            unreachable!("programs run on clients")
        };
        let client = client.await.expect("the program answers")?;
        Ok(Self {
            machine,
            runtime: Runtime::new(client, config.simulation_seed(number as u64)),
            program,
        })
    }

    /// Answers remote reads at its machine's address.
    pub async fn server(&self) -> Server {
        self.runtime.serve(self.machine.address(), self.program.listen().await)
    }

    /// `kill -9`: what it has sent still arrives.
    pub fn kill(self) {
        self.program.kill();
    }

    /// Cuts the power: what it has sent and no server has read is lost.
    pub fn power_cut(self) {
        self.program.power_cut();
    }
}

impl Deref for Process {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}
