//! The flags and defaults of the workloads on objects.

use std::time::Duration;

use bytesize::GIB;
use milonga_bench_harness::Report;
use milonga_bench_harness::workload::objects::{
    KEY_SIZE, Packing, churn, open, register, select, tx,
};
use tokio_util::sync::CancellationToken;

use super::flags::{self, LoadFlags, TemporaryFlags, TimingFlags};
use super::print::PrintFlags;
use super::steady::SteadyFlags;
use crate::error::Error;
use crate::{output, parse};

const IN_FLIGHT: usize = 256;
/// For writes that only prepare what is measured.
const LOADING_IN_FLIGHT: usize = 2048;
const IN_FLIGHT_HELP: &str = "Calls that each client has in flight [default: 256 in all]";
/// A map's room in the log, for its checkpoints and its history, in multiples of its size.
const ROOM_PER_DATA: u64 = 5;

#[derive(clap::Args)]
struct ValueFlags {
    /// The size of a value
    #[arg(long, default_value = "100", value_parser = parse::size)]
    size: u64,
}

impl ValueFlags {
    fn size(&self) -> usize {
        self.size.try_into().unwrap_or(usize::MAX)
    }
}

#[derive(clap::Args)]
struct PackingFlags {
    /// The most writes or commits that share an entry [default: 1024]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    records_per_entry: Option<u32>,
    /// As in the Tango paper: entries of 4 KiB with up to four records, and no checkpoints
    #[arg(long, conflicts_with = "records_per_entry")]
    paper_entries: bool,
}

impl PackingFlags {
    fn resolve(&self) -> Packing {
        let records_per_entry = self.records_per_entry.map(|records| records as usize);
        if self.paper_entries {
            Packing::PAPER
        } else {
            Packing { records_per_entry, ..Packing::default() }
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    /// Milonga's commit records
    Tango,
    /// The Tango paper's baseline: two-phase locking at the clients, which own a partition each
    #[value(name = "2pl")]
    TwoPhaseLocking,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("it must be a number from 0 to 1")
}

fn views(clients: clap::Arg, help: &'static str) -> clap::Arg {
    clients.visible_alias("views").help(help)
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Distribution {
    /// Every key is as likely
    Uniform,
    /// A few keys are hot: Zipf's law, with an exponent of 0.99
    Zipf,
}

#[derive(clap::Args)]
#[command(mut_arg("in_flight", |arg| arg.help(IN_FLIGHT_HELP)))]
#[command(mut_arg("clients", |arg| views(arg, "Runtimes, each with a view of one map \
                                               [default: one for each partition]")))]
pub(super) struct Tx {
    #[command(flatten)]
    timing: TimingFlags,
    /// Keys in each map, of 16 bytes each
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    keys: u64,
    /// How keys are chosen
    #[arg(long, default_value = "uniform")]
    distribution: Distribution,
    #[command(flatten)]
    values: ValueFlags,
    /// Maps, which are dealt to the views
    #[arg(long, value_name = "N", default_value_t = 1)]
    partitions: usize,
    /// The share of transactions that make one of their writes in another partition's map
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    cross: f64,
    /// Have those also make one of their reads there, from a view that offers the map
    #[arg(long, requires = "cross")]
    remote_reads: bool,
    /// The share that also read and write one further map, which every view hosts
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = share)]
    common: f64,
    /// Start with empty maps
    #[arg(long)]
    empty: bool,
    /// How transactions are kept apart
    #[arg(long, default_value = "tango")]
    protocol: Protocol,
    #[command(flatten)]
    packing: PackingFlags,
    #[command(flatten)]
    pub(super) flags: SteadyFlags,
}

impl Tx {
    pub(super) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let Self { keys, partitions, cross, remote_reads, common, .. } = *self;
        let distribution = match self.distribution {
            Distribution::Uniform => tx::Distribution::Uniform,
            Distribution::Zipf => tx::Distribution::Zipf,
        };
        let plan = tx::Plan {
            load: self.flags.load(partitions.max(1), IN_FLIGHT)?,
            timing: self.timing.resolve(),
            size: self.values.size(),
            mix: tx::Mix { keys, distribution, partitions, cross, remote_reads, common },
            starts_empty: self.empty,
            packing: self.packing.resolve(),
            protocol: match self.protocol {
                Protocol::Tango => tx::Protocol::Tango,
                Protocol::TwoPhaseLocking => tx::Protocol::TwoPhaseLocking,
            },
        };
        plan.validate()?;
        let run = async |rig: &_, load| tx::run(rig, &tx::Plan { load, ..plan }).await;
        self.flags.run((plan.load, room_for(plan.data())), stop, run).await
    }
}

pub(super) fn room_for(data: u64) -> u64 {
    data.saturating_mul(ROOM_PER_DATA).saturating_add(GIB)
}

#[derive(clap::Args)]
#[command(mut_arg("in_flight", |arg| arg.help(IN_FLIGHT_HELP)))]
#[command(mut_arg("clients", |arg| views(arg, "Runtimes, each with a view [default: 1]")))]
pub(super) struct Register {
    #[command(flatten)]
    timing: TimingFlags,
    /// Registers, which every view hosts; each call picks one at random
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    objects: u32,
    /// The share of calls that are linearizable reads; the rest are writes
    #[arg(long, value_name = "SHARE", default_value_t = 1.0, value_parser = share)]
    read_share: f64,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    packing: PackingFlags,
    #[command(flatten)]
    pub(super) flags: SteadyFlags,
}

impl Register {
    pub(super) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let plan = register::Plan {
            load: self.flags.load(1, IN_FLIGHT)?,
            timing: self.timing.resolve(),
            size: self.values.size(),
            objects: self.objects as usize,
            read_share: self.read_share,
            packing: self.packing.resolve(),
        };
        let run = async |rig: &_, load| register::run(rig, &register::Plan { load, ..plan }).await;
        self.flags.run((plan.load, GIB), stop, run).await
    }
}

#[derive(clap::Args)]
pub(super) struct Open {
    /// Keys in the map, of 16 bytes each
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    #[command(flatten)]
    values: ValueFlags,
    /// How many times each key is written to make a long history
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(2..))]
    history: u32,
    #[command(flatten)]
    temporary: TemporaryFlags,
    #[command(flatten)]
    pub(super) print: PrintFlags,
}

impl Open {
    pub(super) async fn run(&self) -> Result<Report<open::Details>, Error> {
        let Self { keys, history, .. } = *self;
        let size = self.values.size();
        let load = LoadFlags::default().resolve(1, LOADING_IN_FLIGHT)?;
        // There are two maps.
        let data = keys.saturating_mul(size.saturating_add(KEY_SIZE) as u64).saturating_mul(2);
        let mut testbed = self.temporary.start(self.temporary.options(room_for(data))?).await?;
        output::note(format_args!(
            "writing each key {} times, and opening",
            u64::from(history) + 2
        ));
        Ok(open::run(&mut testbed, &open::Plan { load, keys, size, history }).await?)
    }
}

#[derive(clap::Args)]
#[command(mut_arg("in_flight", |arg| arg.help(IN_FLIGHT_HELP)))]
#[command(mut_arg("clients", |arg| arg.visible_alias("objects")
    .help("Writers, each with a map of its own [default: 100]")))]
pub(super) struct Select {
    /// How long the maps are written
    #[arg(long, default_value = "5s", value_parser = flags::positive_duration)]
    duration: Duration,
    #[command(flatten)]
    values: ValueFlags,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    temporary: TemporaryFlags,
    #[command(flatten)]
    pub(super) print: PrintFlags,
}

impl Select {
    pub(super) async fn run(&self) -> Result<Report<select::Details>, Error> {
        let load = self.load.resolve(100, IN_FLIGHT)?;
        let plan = select::Plan { load, duration: self.duration, size: self.values.size() };
        let mut testbed = self.temporary.start(self.temporary.options(4 * GIB)?).await?;
        output::note(format_args!("writing for {:?}, and following one map", plan.duration));
        Ok(select::run(&mut testbed, &plan).await?)
    }
}

#[derive(clap::Args)]
pub(super) struct Churn {
    /// How many times the drives' capacity is written
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    times: u32,
    #[command(flatten)]
    values: ValueFlags,
    /// Writes in flight
    #[arg(long, value_name = "N", default_value_t = IN_FLIGHT)]
    in_flight: usize,
    #[command(flatten)]
    temporary: TemporaryFlags,
    #[command(flatten)]
    pub(super) print: PrintFlags,
}

impl Churn {
    pub(super) async fn run(&self) -> Result<Report<churn::Details>, Error> {
        let load = LoadFlags::default().resolve(1, self.in_flight)?;
        let plan = churn::Plan { load, size: self.values.size(), times: self.times };
        let mut testbed = self.temporary.start(self.temporary.options(0)?).await?;
        output::note(format_args!("writing {} times what the drives hold", plan.times));
        Ok(churn::run(&mut testbed, &plan).await?)
    }
}
