//! A server fails under append load: how long callers wait, how soon every copy is back, and
//! whether anything was lost.
//!
//! Nothing is trimmed, since every entry is checked at the end. So the load has a budget, which
//! the size of the drives sets.

mod recovery;
mod scenario;
mod takeover;
mod victim;

use std::time::Duration;

use bytesize::GIB;
use milonga_client::StreamId;
use milonga_local::ClusterOptions;
use serde_json::json;

pub(crate) use self::scenario::{Scenario, run};
pub(crate) use self::victim::{ServerFault, Victim};
use super::{EntrySpec, holes};
use crate::command::{BenchContext, LoadFlags, StandaloneWorkload, TemporaryFlags};
use crate::report::Interval;
use crate::{BenchReport, Error, PrivateNetwork, Result, Summary, Timing, parse};

/// The room that the log has by default. Nothing is trimmed, so this is also the load's budget.
const LEAST_ROOM: u64 = 4 * GIB;
/// The default room, in multiples of the data that is stored first.
const ROOM_PER_DATA: u64 = 6;
/// The same if nothing is appended after it.
const IDLE_ROOM_PER_DATA: u64 = 2;
const HOLES: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum FaultName {
    /// kill -9 of each role
    Kill,
    /// SIGSTOP of each role
    #[value(alias = "stop")]
    Pause,
    /// nftables drops every packet to or from each role's listening port. Connections that the
    /// server opens itself still work, so a sequencer's controller reaches the others. The whole
    /// run moves into a network namespace of its own, for which it needs unshare, ip and nft
    Partition,
    /// A dead client leaves 1,000 tokens unwritten, and a reader has to get past them
    Holes,
}

#[derive(clap::Args)]
#[command(
    after_help = "Each fault gets a new temporary cluster with a spare and no rebuild delay. \
                        --duration is how long the load runs before the fault; it is cut short \
                        when a third of the drives' space is used, since nothing is trimmed."
)]
#[command(mut_arg("duration", |duration| duration.default_value("1s")))]
#[command(mut_arg("warmup", |warmup| warmup.default_value("200ms")))]
pub(crate) struct FailoverWorkload {
    /// The servers that fail, each in a run of its own
    #[arg(long, value_delimiter = ',', default_value = "sequencer,head,tail")]
    role: Vec<Victim>,
    /// The faults
    #[arg(long, value_delimiter = ',', default_value = "kill,pause,holes")]
    fault: Vec<FaultName>,
    /// How much to store at full speed first
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = parse::size)]
    data: u64,
    /// Append nothing after that, to time a rebuild that leaves no room for clients
    #[arg(long, conflicts_with = "rate")]
    idle: bool,
    /// How long a server can be silent before it is suspected [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    suspicion_timeout: Option<Duration>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    entries: EntrySpec,
    #[command(flatten)]
    load: LoadFlags,
}

/// The report's summary is of every scenario's appends.
impl StandaloneWorkload for FailoverWorkload {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport> {
        let Self { timing, entries, data, idle, .. } = *self;
        entries.validate()?;
        let load = self.load.resolve(1, entries.in_flight())?;
        let scenario = Scenario { load, timing, entries, data, idle };
        let options = self.options(context, temporary)?;
        let partitions = self.fault.contains(&FaultName::Partition);
        if partitions && temporary.platform.is_remote() {
            let why = "a real machine's firewall is left alone; use --testbed netns";
            return Err(Error::Settings(why.into()));
        }
        let network = partitions.then(PrivateNetwork::enter).transpose()?;

        let (mut recoveries, mut stalls, mut report) = (Vec::new(), Vec::new(), None);
        let mut start = async || {
            let testbed = temporary.start_with(options.clone()).await?;
            let interval =
                Interval { warmup: timing.warmup, ..Interval::new(load, Summary::default()) };
            report = Some(BenchReport::new(
                "failover",
                &testbed,
                interval,
                Some(entries.size),
                entries.streams,
            ));
            Ok::<_, Error>(testbed)
        };
        for name in &self.fault {
            let fault = match name {
                FaultName::Kill => ServerFault::Kill,
                FaultName::Pause => ServerFault::Pause,
                FaultName::Partition => {
                    ServerFault::Partition(network.expect("it was entered above"))
                }
                FaultName::Holes => {
                    context.note("holes left by a dead client");
                    let testbed = start().await?;
                    for stream in [Some(StreamId::random()), None] {
                        stalls.push(holes::pass(&testbed, stream, HOLES).await?);
                    }
                    continue;
                }
            };
            for &victim in &self.role {
                context.note(&format!("{fault} of the {victim}"));
                recoveries.push(run(&mut start().await?, &scenario, victim, fault).await?);
            }
        }

        let mut report = report.expect("there is at least one fault and one role");
        report.add_fields(json!({ "scenarios": recoveries, "holes": stalls }));
        for recovery in &recoveries {
            report.summary.extend(&recovery.summary);
            recovery.describe(&mut report.lines);
        }
        stalls.iter().for_each(|stall| stall.describe(&mut report.lines));
        report.failure = recoveries.iter().find(|it| !it.verdict.is_sound()).map(|broken| {
            format!(
                "the check failed: {} entries were lost and {} doubled after {} of the {}",
                broken.verdict.lost, broken.verdict.doubled, broken.fault, broken.role
            )
        });
        Ok(report)
    }
}

impl FailoverWorkload {
    fn options(
        &self,
        context: &BenchContext,
        temporary: &TemporaryFlags,
    ) -> Result<ClusterOptions> {
        let room = match self.idle {
            true => self.data.saturating_mul(IDLE_ROOM_PER_DATA),
            false => LEAST_ROOM.max(self.data.saturating_mul(ROOM_PER_DATA)),
        };
        let mut options = temporary.options(context, room)?;
        let loses_a_node = self.fault.iter().any(|fault| *fault != FaultName::Holes)
            && self.role.iter().any(|role| *role != Victim::Sequencer);
        if loses_a_node && options.shape.copies < 2 {
            let why = "no log survives the loss of its only copy; use --copies 2";
            return Err(Error::Settings(why.into()));
        }
        options.shape.spares = usize::from(loses_a_node);
        options.rebuild_delay = Some(Duration::ZERO);
        options.suspicion_timeout = self.suspicion_timeout;
        Ok(options)
    }
}
