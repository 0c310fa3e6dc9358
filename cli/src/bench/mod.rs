//! `milonga bench`: each workload's flags and defaults.

mod coordination;
mod failover;
mod flags;
mod objects;
mod paper;
mod print;
mod progress;
mod saved;
mod soak;
mod steady;
mod text;

use bytesize::{GIB, MIB};
use milonga_bench_harness::Report;
use milonga_bench_harness::workload::{append, read, restart, sequencer};
use tokio_util::sync::CancellationToken;

use self::flags::{EntryFlags, LoadFlags, TemporaryFlags, TimingFlags};
use self::print::PrintFlags;
use self::steady::SteadyFlags;
use crate::error::Error;
use crate::{output, parse, runtime};
use milonga_job::Interrupts;

#[derive(clap::Args)]
#[command(after_help = "A workload starts a temporary cluster and removes it afterwards, unless \
                        it is given --cluster. There it writes only to streams and objects of \
                        its own, removes them, leaves no holes and kills nothing.")]
pub(crate) struct Args {
    #[command(subcommand)]
    workload: Workload,
}

#[derive(clap::Subcommand)]
enum Workload {
    /// Append durable entries, trimming the oldest, and read a sample back
    Append(Append),
    /// Store a working set, and read it uniformly at random
    Read(Read),
    /// Take tokens, and check that no offset is granted twice
    ///
    /// A token that is never written is a hole, so with --cluster this measures tail queries.
    Sequencer(Sequencer),
    /// Kill, pause or cut off each role under load, time the recovery, and check every entry
    Failover(failover::Args),
    /// Kill servers at random for a long time, check that nothing is lost, and watch memory
    Soak(soak::Args),
    /// Store data, then measure the nodes' memory and the time to serve after kill -9
    Restart(Restart),
    /// Read a register linearizably, or write it, and check every read
    Register(objects::Register),
    /// Try transactions that read three keys of a map and write three others
    ///
    /// An abort is counted and not retried. At the end, every view is compared with the log.
    Tx(objects::Tx),
    /// Add entries to a ledger for each client, and read the last back
    Ledger(coordination::Ledger),
    /// Take locks, and let go of each at once
    Lock(coordination::Lock),
    /// Push, claim and acknowledge messages, and check each group's order
    Queue(coordination::Queue),
    /// Time the opening of a large map, with a short history and with a long one
    Open(objects::Open),
    /// Count the bytes that a reader of one map fetches, among many equally busy ones
    Select(objects::Select),
    /// Overwrite a map that fills a quarter of the drives, and watch space and memory
    Churn(objects::Churn),
    /// Measure this machine's drive, network loop and CPU, and print them as a profile for `plan`
    Probe(crate::probe::Args),
    /// Rerun the experiments of the Tango paper, and say which shapes were reproduced
    Paper(paper::Args),
    /// Add up the histograms of saved runs
    ///
    /// By their clocks, the rates of runs that were side by side add up, and those of runs in a row
    /// are averaged.
    Merge(saved::Merge),
    /// Show two saved runs side by side
    Compare(saved::Compare),
    /// Make load for the run that holds standard input and output
    #[command(hide = true)]
    Generate,
}

#[derive(clap::Args)]
struct Append {
    #[command(flatten)]
    timing: TimingFlags,
    /// Go on warming up until the drives are reusing blocks that they have written before
    #[arg(long)]
    steady: bool,
    #[command(flatten)]
    entries: EntryFlags,
    #[command(flatten)]
    flags: SteadyFlags,
}

#[derive(clap::Args)]
struct Read {
    #[command(flatten)]
    timing: TimingFlags,
    /// The size of the working set [default: 256MiB, divided by the scale]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    data: Option<u64>,
    #[command(flatten)]
    entries: EntryFlags,
    #[command(flatten)]
    flags: SteadyFlags,
}

#[derive(clap::Args)]
struct Sequencer {
    #[command(flatten)]
    timing: TimingFlags,
    /// Tokens that each request takes
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "cluster")]
    batch: u32,
    /// Deal the requests to this many streams
    #[arg(long, value_name = "N", default_value_t = 0)]
    streams: usize,
    /// How many of those each request names
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "cluster")]
    streams_each: usize,
    /// Send the same requests to an echo server on the servers' own loop, as a baseline
    #[arg(long, conflicts_with_all = ["cluster", "secure", "testbed", "batch"])]
    echo: bool,
    #[command(flatten)]
    flags: SteadyFlags,
}

#[derive(clap::Args)]
struct Restart {
    /// How much to store [default: 1GiB, divided by the scale]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    data: Option<u64>,
    #[command(flatten)]
    entries: EntryFlags,
    #[command(flatten)]
    temporary: TemporaryFlags,
    #[command(flatten)]
    print: PrintFlags,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    runtime::block_on(async {
        let (mut interrupts, stop) = (Interrupts::catch()?, CancellationToken::new());
        let is_guest = args.workload.is_guest();
        // Dropping a workload removes its temporary cluster. A guest has to tidy up first.
        let interrupted = async {
            interrupts.next().await;
            if is_guest {
                output::note("stopping and tidying up; interrupt again to leave its data there");
                stop.cancel();
                interrupts.next().await;
            }
        };
        tokio::select! {
            ended = args.workload.run(&stop) => ended,
            () = interrupted => Err(milonga_bench_harness::Error::Interrupted.into()),
        }
    })
}

impl Workload {
    fn is_guest(&self) -> bool {
        match self {
            Self::Append(Append { flags, .. })
            | Self::Read(Read { flags, .. })
            | Self::Register(objects::Register { flags, .. })
            | Self::Tx(objects::Tx { flags, .. })
            | Self::Ledger(coordination::Ledger { flags, .. })
            | Self::Lock(coordination::Lock { flags, .. })
            | Self::Queue(coordination::Queue { flags, .. })
            | Self::Sequencer(Sequencer { flags, .. }) => flags.cluster.is_given(),
            _ => false,
        }
    }

    async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        match self {
            Self::Append(args) => args.run(stop).await,
            Self::Read(args) => args.run(stop).await,
            Self::Sequencer(args) => args.run(stop).await,
            Self::Restart(args) => args.print.run(args.run()).await.map(drop),
            Self::Soak(args) => args.print.run(args.run()).await.map(drop),
            Self::Register(args) => args.run(stop).await,
            Self::Tx(args) => args.run(stop).await,
            Self::Ledger(args) => args.run(stop).await,
            Self::Lock(args) => args.run(stop).await,
            Self::Queue(args) => args.run(stop).await,
            Self::Open(args) => args.print.run(args.run()).await.map(drop),
            Self::Select(args) => args.print.run(args.run()).await.map(drop),
            Self::Churn(args) => args.print.run(args.run()).await.map(drop),
            Self::Failover(args) => args.run().await,
            Self::Probe(args) => args.run().await,
            Self::Paper(args) => args.run().await,
            Self::Merge(args) => args.run(),
            Self::Compare(args) => args.run(),
            Self::Generate => Ok(milonga_bench_harness::generate().await?),
        }
    }
}

impl Append {
    async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let (entries, timing, steady) =
            (self.entries.resolve()?, self.timing.resolve(), self.steady);
        let (clients, in_flight) = self.flags.cluster.temporary.full_load(&entries)?;
        let load = self.flags.load(clients, in_flight)?;
        let run = async |rig: &_, load| {
            append::run(rig, &append::Plan { load, timing, entries, steady }).await
        };
        self.flags.run((load, GIB), stop, run).await
    }
}

impl Read {
    async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let (entries, timing) = (self.entries.resolve()?, self.timing.resolve());
        let data = self.flags.cluster.temporary.data(self.data, 256 * MIB)?;
        let (clients, in_flight) = self.flags.cluster.temporary.full_load(&entries)?;
        let load = self.flags.load(clients, in_flight)?;
        let run =
            async |rig: &_, load| read::run(rig, &read::Plan { load, timing, entries, data }).await;
        self.flags.run((load, flags::room_for(data)), stop, run).await
    }
}

impl Sequencer {
    async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let (timing, &Self { batch, streams, streams_each, echo, .. }) =
            (self.timing.resolve(), self);
        let plan = |load| sequencer::Plan { load, timing, batch, streams, streams_each, echo };
        let run = async |rig: &_, load| sequencer::run(rig, &plan(load)).await;
        self.flags.run((self.flags.load(32, 32 * 64)?, 0), stop, run).await
    }
}

impl Restart {
    async fn run(&self) -> Result<Report<restart::Details>, Error> {
        let entries = self.entries.resolve()?;
        let load = LoadFlags::default().resolve(1, flags::in_flight_for(&entries))?;
        let data = self.temporary.data(self.data, GIB)?;
        let options = self.temporary.options(flags::room_for(data))?;
        let mut testbed = self.temporary.start(options).await?;
        output::note("storing, then killing and restarting every server");
        Ok(restart::run(&mut testbed, &restart::Plan { load, entries, data }).await?)
    }
}
