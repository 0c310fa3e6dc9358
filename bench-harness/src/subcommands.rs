//! Every subcommand of `milonga bench`. A new one is a file, and an entry in the list here.

use futures_util::future::LocalBoxFuture;

use crate::Result;
use crate::command::{BenchContext, Benchmark, Printout, Standalone, Steady};
use crate::distributed::{JobKind, generate};
use crate::paper::PaperFlags;
use crate::peers::PeersFlags;
use crate::probe::command::ProbeFlags;
use crate::saved::command::{Compare, Merge};
use crate::workload::objects::{
    churn, ledger, lock, open, put, queue, reclaim, register, select, tx,
};
use crate::workload::{append, failover, lines, read, restart, sequencer, soak, streams};

macro_rules! subcommands {
    ($($(#[$($help:tt)*])* $name:ident($benchmark:ty),)*) => {
        #[derive(clap::Subcommand)]
        enum Subcommand {
            $($(#[$($help)*])* $name($benchmark),)*
        }

        const JOBS: &[&[JobKind]] = &[$(<$benchmark>::JOBS),*];

        impl Subcommand {
            fn is_guest(&self) -> bool {
                match self {
                    $(Self::$name(benchmark) => benchmark.is_guest(),)*
                }
            }

            fn run<'a>(&'a self, context: &'a BenchContext) -> LocalBoxFuture<'a, Result<Printout>> {
                match self {
                    $(Self::$name(benchmark) => Box::pin(benchmark.run(context)),)*
                }
            }
        }
    };
}

subcommands! {
    /// Append durable entries, trimming the oldest, and read a sample back
    Append(Steady<append::AppendWorkload>),
    /// Store a working set, and read it uniformly at random or in order
    Read(Steady<read::ReadWorkload>),
    /// Time `log append --lines` on a file, and check that the log has its lines in order
    Lines(Standalone<lines::LinesWorkload>),
    /// Take tokens, and check that no offset is granted twice
    ///
    /// A token that is never written is a hole, so with --cluster this measures tail queries.
    Sequencer(Steady<sequencer::SequencerWorkload>),
    /// Kill, pause or cut off each role under load, time the recovery, and check every entry
    Failover(Standalone<failover::FailoverWorkload>),
    /// Kill servers at random for a long time, check that nothing is lost, and watch memory
    Soak(Standalone<soak::SoakWorkload>),
    /// Store data, then measure the nodes' memory and the time to serve after kill -9
    Restart(Standalone<restart::RestartWorkload>),
    /// Read a register linearizably, or write it, and check every read
    Register(Steady<register::RegisterWorkload>),
    /// Overwrite random keys of a map
    Put(Steady<put::PutWorkload>),
    /// Try transactions that read three keys of a map and write three others
    ///
    /// An abort is counted and not retried. At the end, every view is compared with the log.
    Tx(Steady<tx::TxWorkload>),
    /// Add entries to a ledger for each client, and read the last back
    Ledger(Steady<ledger::LedgerWorkload>),
    /// Take locks, and let go of each at once
    Lock(Steady<lock::LockWorkload>),
    /// Push, claim and acknowledge messages, and check each group's order
    Queue(Steady<queue::QueueWorkload>),
    /// Time the opening of a large map, with a short history and with a long one
    Open(Standalone<open::OpenWorkload>),
    /// Count the bytes that a reader of one map fetches, among many equally busy ones
    Select(Standalone<select::SelectWorkload>),
    /// Overwrite a map that fills a quarter of the drives, and watch space and memory
    Churn(Standalone<churn::ChurnWorkload>),
    /// Time the return of space after deletes, the drain of a queue, and the end of a backup
    Reclaim(Standalone<reclaim::ReclaimWorkload>),
    /// Name, write and trim away many streams in turn, or keep them and time `log streams`
    Streams(Standalone<streams::StreamsWorkload>),
    /// Measure this machine's drive, network loop and CPU, and print them as a profile for `plan`
    Probe(ProbeFlags),
    /// Rerun the experiments of the Tango paper, and say which shapes were reproduced
    Paper(PaperFlags),
    /// Give Milonga and each installed peer the same work, in turns, and make one report
    Peers(PeersFlags),
    /// Add up the histograms of saved runs
    ///
    /// By their clocks, the rates of runs that were side by side add up, and those of runs in a row
    /// are averaged.
    Merge(Merge),
    /// Show two saved runs side by side
    Compare(Compare),
    /// Make load for the run that holds standard input and output
    #[command(hide = true)]
    Generate(Generate),
}

/// The arguments of `milonga bench`.
#[derive(clap::Args)]
#[command(after_help = "A workload starts a temporary cluster and removes it afterwards, unless \
                        it is given --cluster. There it writes only to streams and objects of \
                        its own, removes them, leaves no holes and kills nothing.")]
pub struct BenchArgs {
    #[command(subcommand)]
    subcommand: Subcommand,
}

impl BenchArgs {
    /// Whether the run is on a cluster that it was given. Such a run must be ended through
    /// [`BenchContext::stop`], so that it tidies up. Any other can be dropped.
    pub fn is_guest(&self) -> bool {
        self.subcommand.is_guest()
    }

    /// Runs the subcommand.
    #[inline(never)]
    pub fn run<'a>(&'a self, context: &'a BenchContext) -> LocalBoxFuture<'a, Result<Printout>> {
        self.subcommand.run(context)
    }
}

#[derive(clap::Args)]
struct Generate;

impl Benchmark for Generate {
    async fn run(&self, _: &BenchContext) -> Result<Printout> {
        generate(JOBS).await.map(|()| Printout::new(None, Vec::new()))
    }
}
