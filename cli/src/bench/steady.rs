//! What the workloads with a steady load share: generators, sweeps and searches.

use std::str::FromStr;

use futures_util::future::try_join_all;
use milonga_bench_harness::{Crowd, Findings, Load, Report, Rig, Search, Slo};
use milonga_local::Machine;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::flags::{ClusterFlags, LoadFlags};
use super::print::PrintFlags;
use super::progress;
use super::text::Describe;
use crate::dev;
use crate::error::{Error, Status};

const MAX_GENERATORS: usize = 1024;
const MAX_SWEEP: usize = 1000;
/// In place of an ssh destination.
const THIS_MACHINE: &str = "local";

#[derive(Clone)]
enum Generators {
    Count(usize),
    Hosts(Vec<String>),
}

impl FromStr for Generators {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hosts = Vec::from_iter(text.split(',').map(|host| host.trim().to_owned()));
        let generators = text.trim().parse().map_or(Self::Hosts(hosts), Self::Count);
        match &generators {
            Self::Hosts(hosts)
                if hosts.iter().any(|host| host.is_empty() || host.starts_with('-')) =>
            {
                Err("write a number, or hosts with commas between them".into())
            }
            _ if (1..=MAX_GENERATORS).contains(&generators.count()) => Ok(generators),
            _ => Err(format!("there must be from 1 to {MAX_GENERATORS} generators")),
        }
    }
}

impl Generators {
    fn count(&self) -> usize {
        match self {
            Self::Count(count) => *count,
            Self::Hosts(hosts) => hosts.len(),
        }
    }
}

#[derive(clap::Args)]
pub(super) struct SteadyFlags {
    #[command(flatten)]
    load: LoadFlags,
    /// Deal the clients to N processes on the testbed's client hosts, or to one on each of these
    /// hosts, which are ssh destinations or `local` [default: one on each client host]
    #[arg(long, value_name = "N|HOST,...", help_heading = "Load")]
    generators: Option<Generators>,
    /// Run an open loop at each of these rates [default: a closed loop, then 10% to 100% of its rate]
    #[arg(long, value_name = "RATE,...", num_args = 0..=1, value_delimiter = ',')]
    #[arg(conflicts_with_all = ["rate", "slo"], help_heading = "Load")]
    sweep: Option<Vec<f64>>,
    /// Find the highest rate that meets a target such as 'p99<2ms'; the status is 1 if none does
    #[arg(long, value_name = "TARGET", conflicts_with = "rate", help_heading = "Load")]
    slo: Option<Slo>,
    /// Also hold this many connections to each server that say nothing
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Load")]
    idle_connections: u16,
    /// And this many that stop in the middle of a request, or never read their replies
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Load")]
    stalled_connections: u16,
    #[command(flatten)]
    pub(super) cluster: ClusterFlags,
    #[command(flatten)]
    print: PrintFlags,
}

impl SteadyFlags {
    /// The load, with these defaults. Each generator that was asked for gets a client.
    pub(super) fn load(&self, clients: usize, in_flight_in_all: usize) -> Result<Load, Error> {
        let generators = self.generators.as_ref().map_or(1, Generators::count);
        let is_searching = self.sweep.is_some() || self.slo.is_some();
        let load =
            self.load.resolve_for(clients.max(generators), in_flight_in_all, is_searching)?;
        if load.clients < generators {
            return Err(Error::usage("each generator needs a client; ask for more --clients"));
        }
        let rates = self.sweep.as_deref().unwrap_or_default();
        if rates.len() > MAX_SWEEP {
            return Err(Error::usage(format!("a sweep has at most {MAX_SWEEP} rates")));
        }
        rates.iter().try_for_each(|rate| Load { rate: Some(*rate), ..load }.validate())?;
        Ok(load)
    }

    /// Runs a workload at each rate that is asked for, on a log with about `room` bytes, and prints
    /// and saves what it found.
    pub(super) async fn run<T: Describe + Serialize>(
        &self,
        (load, room): (Load, u64),
        stop: &CancellationToken,
        workload: impl AsyncFn(&Rig, Load) -> milonga_bench_harness::Result<Report<T>>,
    ) -> Result<(), Error> {
        self.print.prepare()?;
        let rig = self.rig(room, stop).await?;
        let search =
            self.slo.clone().map(Search::Highest).or(self.sweep.clone().map(Search::Sweep));
        let (report, findings) = match search {
            None => (
                progress::show("running", &rig.progress, workload(&rig, load)).await?,
                Findings::default(),
            ),
            Some(search) => {
                let trial = async |rate: Option<f64>| {
                    let title = rate.map_or("closed loop".into(), |rate| format!("{rate:.0}/s"));
                    let report = progress::show(
                        &title,
                        &rig.progress,
                        workload(&rig, Load { rate, ..load }),
                    )
                    .await?;
                    rig.clear().await.map(|()| report)
                };
                search.run(trial).await?
            }
        };
        let is_unmet = findings.slo.as_ref().is_some_and(|slo| slo.rate.is_none());
        self.print.publish(&report, findings)?;
        if is_unmet { Err(Error::quiet(Status::NotFound)) } else { Ok(()) }
    }

    async fn rig(&self, room: u64, stop: &CancellationToken) -> Result<Rig, Error> {
        if let Some(Generators::Hosts(hosts)) = &self.generators
            && !self.cluster.is_given()
            && (hosts.iter().any(|host| host != THIS_MACHINE) || !self.cluster.is_local()?)
        {
            let why = "a temporary cluster is loaded from its testbed's client hosts";
            return Err(Error::usage(format!(
                "{why}; give a number of --generators, or --cluster"
            )));
        }
        let (testbed, binary) =
            (self.cluster.testbed(room, stop).await?, dev::local_options()?.binary);
        let crowd =
            Crowd { idle: self.idle_connections.into(), stalled: self.stalled_connections.into() };
        let mut rig = Rig::new(testbed.crowded(crowd).await?, &binary);
        rig.generators = self.generators.as_ref().map_or(rig.generators, Generators::count);
        if let Some(Generators::Hosts(hosts)) = &self.generators {
            let machine = async |host: &String| match host == THIS_MACHINE {
                true => Ok(Machine::this(&binary)),
                false => milonga_bench_harness::install_over_ssh(host, &binary).await,
            };
            rig.machines = try_join_all(hosts.iter().map(machine)).await?;
        }
        Ok(rig)
    }
}
