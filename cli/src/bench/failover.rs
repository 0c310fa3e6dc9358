//! `milonga bench failover`.

use std::time::Duration;

use bytesize::GIB;
use milonga_bench_harness::workload::failover::{self, Details, Fault, Plan, Victim};
use milonga_bench_harness::workload::holes;
use milonga_bench_harness::{PrivateNetwork, Report};
use milonga_local::ClusterOptions;

use super::flags::{self, EntryFlags, LoadFlags, TemporaryFlags, TimingFlags};
use super::print::PrintFlags;
use crate::error::Error;
use crate::{output, parse};

/// The room that the log has by default. Nothing is trimmed, so this is also the load's budget.
const LEAST_ROOM: u64 = 4 * GIB;
/// The default room, in multiples of the data that is stored first.
const ROOM_PER_DATA: u64 = 6;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum RoleName {
    /// The active sequencer
    Sequencer,
    /// The first node of a chain
    Head,
    /// The last node of a chain
    Tail,
}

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
#[group(id = "Failover")]
#[command(
    after_help = "Each fault gets a new temporary cluster with a spare and no rebuild delay. \
                        --duration is how long the load runs before the fault; it is cut short \
                        when a third of the drives' space is used, since nothing is trimmed."
)]
#[command(mut_arg("duration", |duration| duration.default_value("1s")))]
#[command(mut_arg("warmup", |warmup| warmup.default_value("200ms")))]
pub(super) struct Args {
    /// The servers that fail, each in a run of its own
    #[arg(long, value_delimiter = ',', default_value = "sequencer,head,tail")]
    role: Vec<RoleName>,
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
    timing: TimingFlags,
    #[command(flatten)]
    entries: EntryFlags,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    temporary: TemporaryFlags,
    #[command(flatten)]
    print: PrintFlags,
}

impl Args {
    /// The report is printed even if the check fails, since it says where.
    pub(super) async fn run(&self) -> Result<(), Error> {
        let report = self.print.run(self.measure()).await?;
        match report.details.scenarios.iter().find(|scenario| !scenario.verdict.is_sound()) {
            None => Ok(()),
            Some(broken) => Err(Error::not_done(format!(
                "the check failed: {} entries were lost and {} doubled after {} of the {}",
                broken.verdict.lost, broken.verdict.doubled, broken.fault, broken.role
            ))),
        }
    }

    async fn measure(&self) -> Result<Report<Details>, Error> {
        let entries = self.entries.resolve()?;
        let load = self.load.resolve(1, flags::in_flight_for(&entries))?;
        let timing = self.timing.resolve();
        let plan = Plan { load, timing, entries, data: self.data, idle: self.idle };
        let (options, partitions) = (self.options()?, self.fault.contains(&FaultName::Partition));
        if partitions && self.temporary.platform.is_remote() {
            return Err(Error::usage(
                "a real machine's firewall is left alone; use --testbed netns",
            ));
        }
        let network = partitions.then(PrivateNetwork::enter).transpose()?;

        let (mut details, mut setup) = (Details::default(), None);
        let mut start = async || {
            let testbed = self.temporary.start(options.clone()).await?;
            setup = Some(plan.setup(&testbed));
            Ok::<_, Error>(testbed)
        };
        for name in &self.fault {
            let fault = match name {
                FaultName::Kill => Fault::Kill,
                FaultName::Pause => Fault::Pause,
                FaultName::Partition => Fault::Partition(network.expect("it was entered above")),
                FaultName::Holes => {
                    output::note("holes left by a dead client");
                    details.holes.extend(holes::run(&mut start().await?).await?);
                    continue;
                }
            };
            for victim in self.role.iter().copied().map(Victim::from) {
                output::note(format_args!("{fault} of the {victim}"));
                let mut testbed = start().await?;
                details.scenarios.push(failover::run(&mut testbed, &plan, victim, fault).await?);
            }
        }
        Ok(details.into_report(setup.expect("there is at least one fault and one role")))
    }

    fn options(&self) -> Result<ClusterOptions, Error> {
        let room = LEAST_ROOM.max(self.data.saturating_mul(ROOM_PER_DATA));
        let mut options = self.temporary.options(room)?;
        let loses_a_node = self.fault.iter().any(|fault| *fault != FaultName::Holes)
            && self.role.iter().any(|role| *role != RoleName::Sequencer);
        if loses_a_node && options.shape.copies < 2 {
            return Err(Error::usage("no log survives the loss of its only copy; use --copies 2"));
        }
        options.shape.spares = usize::from(loses_a_node);
        options.rebuild_delay = Some(Duration::ZERO);
        options.suspicion_timeout = self.suspicion_timeout;
        Ok(options)
    }
}

impl From<RoleName> for Victim {
    fn from(name: RoleName) -> Self {
        match name {
            RoleName::Sequencer => Self::Sequencer,
            RoleName::Head => Self::Head,
            RoleName::Tail => Self::Tail,
        }
    }
}
