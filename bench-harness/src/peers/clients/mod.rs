//! The sides that are loaded through a client crate, by the generator of Milonga's own workloads.

mod calls;
mod etcd;
mod nats;
mod valkey;
mod zookeeper;

use std::path::Path;
use std::time::Duration;

use self::calls::drive;
use self::etcd::EtcdClient;
use self::nats::NatsClient;
use self::valkey::ValkeyClient;
pub(super) use self::zookeeper::Ensemble;
use super::processes::RunProcesses;
use super::report::RunFigures;
use super::rows::{Contender, PeerCall};
use crate::{Load, Result, Timing};

/// The settings of one run.
pub(super) struct ClientRun<'a> {
    pub(super) binary: &'a Path,
    pub(super) load: Load,
    pub(super) timing: Timing,
    pub(super) jvm_warmup: Duration,
    pub(super) znodes: usize,
}

impl ClientRun<'_> {
    /// Starts the side's servers, but for ZooKeeper's if they are `kept`, and loads them.
    pub(super) async fn measure(
        self,
        side: Contender,
        mut processes: RunProcesses,
        kept: &mut Option<Ensemble>,
    ) -> Result<RunFigures> {
        let Self { binary, load, timing, jvm_warmup, znodes } = self;
        match side {
            Contender::Valkey(call) => {
                let port = valkey::start(&mut processes, call).await?;
                drive::<ValkeyClient>(&[port], &processes.pids(), call, load, timing).await
            }
            Contender::Nats(call) => {
                let port = nats::start(&mut processes).await?;
                drive::<NatsClient>(&[port], &processes.pids(), call, load, timing).await
            }
            Contender::Etcd(call) => {
                let port = etcd::start(&mut processes, call).await?;
                drive::<EtcdClient>(&[port], &processes.pids(), call, load, timing).await
            }
            Contender::Gateway(PeerCall::Fill) => {
                zookeeper::gateway_memory(binary, &processes, znodes).await
            }
            Contender::Gateway(call) => {
                zookeeper::load_gateway(binary, &processes, call, load, timing).await
            }
            Contender::ZooKeeper(PeerCall::Fill) => {
                *kept = None;
                Ensemble::start(processes).await?.memory(znodes).await
            }
            Contender::ZooKeeper(call) => {
                let ensemble = match kept.take() {
                    Some(ensemble) => ensemble,
                    None => Ensemble::start(processes).await?.warmed(jvm_warmup).await?,
                };
                let figures = ensemble.load(call, load, timing).await?;
                *kept = Some(ensemble);
                Ok(figures)
            }
            _ => unreachable!("{side:?} makes its own load"),
        }
    }
}
