//! What the workloads with a steady load share: generators, sweeps and searches.

use std::str::FromStr;

use clap::Arg;
use futures_util::future::{LocalBoxFuture, try_join_all};
use milonga_local::Machine;

use super::flags::{ClusterFlags, LoadFlags};
use super::{BenchContext, Benchmark, PrintFlags, Printout};
use crate::distributed::{Driver, JobKind};
use crate::{
    BenchReport, Error, ExtraConnections, Load, Result, Search, SearchResults, Slo, Timing,
    install_over_ssh,
};

const MAX_GENERATORS: usize = 1024;
const MAX_SWEEP: usize = 1000;
/// In place of an ssh destination.
const THIS_MACHINE: &str = "local";

/// A workload that repeats one kind of call from generators, at any rate and on any cluster. Its
/// fields are its own flags.
pub(crate) trait SteadyWorkload: clap::Args {
    /// What it has generators run.
    const JOBS: &[JobKind];

    /// Says in the help what `--clients` are here.
    fn describe_clients(flag: Arg) -> Arg {
        flag
    }

    /// The same for `--in-flight`.
    fn describe_in_flight(flag: Arg) -> Arg {
        flag
    }

    /// Checks its flags. Gives its load, and the bytes that a temporary log needs for it.
    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)>;

    /// Makes one run.
    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport>;

    /// The same, boxed, so that it is compiled once for all its callers.
    #[inline(never)]
    fn start<'a>(
        &'a self,
        driver: &'a Driver,
        load: Load,
        timing: Timing,
    ) -> LocalBoxFuture<'a, Result<BenchReport>> {
        Box::pin(self.run(driver, load, timing))
    }
}

/// The subcommand of such a workload.
#[derive(clap::Args)]
#[command(mut_arg("in_flight", W::describe_in_flight), mut_arg("clients", W::describe_clients))]
pub(crate) struct Steady<W: SteadyWorkload> {
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    workload: W,
    #[command(flatten)]
    flags: SteadyFlags,
}

impl<W: SteadyWorkload> Benchmark for Steady<W> {
    const JOBS: &[JobKind] = W::JOBS;

    fn is_guest(&self) -> bool {
        self.flags.cluster.is_given()
    }

    async fn run(&self, context: &BenchContext) -> Result<Printout> {
        let (load, room) = self.workload.resolve(&self.flags)?;
        let driver = self.flags.driver(context, room).await?;
        let run = |rate| self.workload.start(&driver, Load { rate, ..load }, self.timing);
        self.flags.run(context, &driver, load.rate, &run).await
    }
}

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
pub(crate) struct SteadyFlags {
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
    pub(crate) cluster: ClusterFlags,
    #[command(flatten)]
    print: PrintFlags,
}

impl SteadyFlags {
    /// The load, with these defaults. Each generator that was asked for gets a client.
    pub(crate) fn load(&self, clients: usize, in_flight_in_all: usize) -> Result<Load> {
        let generators = self.generators.as_ref().map_or(1, Generators::count);
        let is_searching = self.sweep.is_some() || self.slo.is_some();
        let load =
            self.load.resolve_for(clients.max(generators), in_flight_in_all, is_searching)?;
        if load.clients < generators {
            return Err(Error::Settings(
                "each generator needs a client; ask for more --clients".into(),
            ));
        }
        let rates = self.sweep.as_deref().unwrap_or_default();
        if rates.len() > MAX_SWEEP {
            return Err(Error::Settings(format!("a sweep has at most {MAX_SWEEP} rates")));
        }
        rates.iter().try_for_each(|rate| Load { rate: Some(*rate), ..load }.validate())?;
        Ok(load)
    }

    /// Calls `run` with `rate`, or with each rate of a search, and saves what it found.
    fn run<'a>(
        &'a self,
        context: &'a BenchContext,
        driver: &'a Driver,
        rate: Option<f64>,
        run: &'a dyn Fn(Option<f64>) -> LocalBoxFuture<'a, Result<BenchReport>>,
    ) -> LocalBoxFuture<'a, Result<Printout>> {
        let trial = move |rate: Option<f64>| -> LocalBoxFuture<'a, _> {
            Box::pin(async move {
                let title = rate.map_or("closed loop".into(), |rate| format!("{rate:.0}/s"));
                let report = context.showing(&title, &driver.progress, run(rate)).await?;
                driver.clear().await.map(|()| report)
            })
        };
        let search =
            self.slo.clone().map(Search::Highest).or(self.sweep.clone().map(Search::Sweep));
        Box::pin(async move {
            let (report, findings) = match search {
                Some(search) => search.run(&trial).await?,
                None => (
                    context.showing("running", &driver.progress, run(rate)).await?,
                    SearchResults::default(),
                ),
            };
            Ok(self.print.publish(report, findings))
        })
    }

    /// Starts or finds the cluster, whose log needs about `room` bytes.
    fn driver<'a>(
        &'a self,
        context: &'a BenchContext,
        room: u64,
    ) -> LocalBoxFuture<'a, Result<Driver>> {
        Box::pin(async move {
            self.print.prepare()?;
            if let Some(Generators::Hosts(hosts)) = &self.generators
                && !self.cluster.is_given()
                && (hosts.iter().any(|host| host != THIS_MACHINE)
                    || !self.cluster.temporary.is_local()?)
            {
                let why = "a temporary cluster is loaded from its testbed's client hosts";
                return Err(Error::Settings(format!(
                    "{why}; give a number of --generators, or --cluster"
                )));
            }
            let (testbed, binary) = (self.cluster.testbed(context, room).await?, &context.binary);
            let extra_connections = ExtraConnections {
                idle: self.idle_connections.into(),
                stalled: self.stalled_connections.into(),
            };
            let mut driver =
                Driver::new(testbed.with_extra_connections(extra_connections).await?, binary);
            driver.generators =
                self.generators.as_ref().map_or(driver.generators, Generators::count);
            if let Some(Generators::Hosts(hosts)) = &self.generators {
                let machine = async |host: &String| match host == THIS_MACHINE {
                    true => Ok(Machine::this(binary)),
                    false => install_over_ssh(host, binary).await,
                };
                driver.machines = try_join_all(hosts.iter().map(machine)).await?;
            }
            Ok(driver)
        })
    }
}
