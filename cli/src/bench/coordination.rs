//! The flags and defaults of the workloads on ledgers, locks and queues.

use std::time::Duration;

use bytesize::GIB;
use milonga_bench_harness::workload::objects::{Packing, ledger, lock, queue};
use tokio_util::sync::CancellationToken;

use super::flags::TimingFlags;
use super::objects::room_for;
use super::steady::SteadyFlags;
use crate::error::Error;
use crate::parse;

/// What a message takes in a checkpoint, besides its body.
const MESSAGE_OVERHEAD: u64 = 64;

#[derive(clap::Args)]
pub(super) struct Ledger {
    #[command(flatten)]
    timing: TimingFlags,
    /// The size of an entry
    #[arg(long, default_value = "4KiB", value_parser = parse::size)]
    size: u64,
    #[command(flatten)]
    pub(super) flags: SteadyFlags,
}

impl Ledger {
    pub(super) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let (timing, size, packing) =
            (self.timing.resolve(), self.size as usize, Packing::default());
        let plan = |load| ledger::Plan { load, timing, size, packing };
        let run = async |rig: &_, load| ledger::run(rig, &plan(load)).await;
        self.flags.run((self.flags.load(1, 512)?, GIB), stop, run).await
    }
}

#[derive(clap::Args)]
#[command(mut_arg("in_flight", |arg| arg.help("Calls that each client has in flight [default: 1]")))]
pub(super) struct Lock {
    #[command(flatten)]
    timing: TimingFlags,
    /// Locks, which are taken in turn; 1 with several --clients measures hand-overs
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    locks: u32,
    #[command(flatten)]
    pub(super) flags: SteadyFlags,
}

impl Lock {
    pub(super) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let (timing, locks) = (self.timing.resolve(), self.locks as usize);
        let run = async |rig: &_, load| lock::run(rig, &lock::Plan { load, timing, locks }).await;
        self.flags.run((self.flags.load(1, 1)?, GIB), stop, run).await
    }
}

#[derive(clap::Args)]
#[command(mut_arg("in_flight", |arg| arg.visible_alias("workers")
    .help("Workers in each client [default: 512 in all]")))]
pub(super) struct Queue {
    #[command(flatten)]
    timing: TimingFlags,
    /// The size of a message
    #[arg(long, default_value = "100", value_parser = parse::size)]
    size: u64,
    /// Groups, which messages are dealt to
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    groups: u32,
    /// Messages to push beforehand, which the queue then keeps waiting
    #[arg(long, value_name = "N", default_value_t = 0)]
    backlog: u32,
    /// How long a worker holds each message
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse::duration)]
    handler: Duration,
    #[command(flatten)]
    pub(super) flags: SteadyFlags,
}

impl Queue {
    pub(super) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let Self { size, groups, backlog, handler, .. } = *self;
        let work =
            queue::Work { groups: groups as usize, queue_backlog: backlog as usize, handler };
        let plan =
            |load| queue::Plan { load, timing: self.timing.resolve(), size: size as usize, work };
        let room = room_for(size.saturating_add(MESSAGE_OVERHEAD).saturating_mul(backlog.into()));
        let run = async |rig: &_, load| queue::run(rig, &plan(load)).await;
        self.flags.run((self.flags.load(1, 512)?, room), stop, run).await
    }
}
