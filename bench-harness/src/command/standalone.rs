//! The workloads that start their own clusters, and make their load in this process.

use super::{BenchContext, Benchmark, PrintFlags, Printout, TemporaryFlags};
use crate::{BenchReport, Result, SearchResults};

/// A workload that runs once, on clusters that it may do anything to. Its fields are its own flags.
pub(crate) trait StandaloneWorkload: clap::Args {
    async fn run(&self, context: &BenchContext, temporary: &TemporaryFlags) -> Result<BenchReport>;
}

/// The subcommand of such a workload.
#[derive(clap::Args)]
pub(crate) struct Standalone<W: StandaloneWorkload> {
    #[command(flatten)]
    workload: W,
    #[command(flatten)]
    temporary: TemporaryFlags,
    #[command(flatten)]
    print: PrintFlags,
}

impl<W: StandaloneWorkload> Benchmark for Standalone<W> {
    async fn run(&self, context: &BenchContext) -> Result<Printout> {
        self.print.prepare()?;
        let report = self.workload.run(context, &self.temporary).await?;
        Ok(self.print.publish(report, SearchResults::default()))
    }
}
