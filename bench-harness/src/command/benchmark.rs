//! A subcommand, and what it is given by the program that runs it.

use std::convert::Infallible;
use std::path::PathBuf;

use futures_util::future::{Either, LocalBoxFuture, select};
use milonga_local::Endpoint;
use tokio_util::sync::CancellationToken;

use super::Printout;
use crate::distributed::JobKind;
use crate::{Progress, Result};

/// A subcommand of `milonga bench`.
pub(crate) trait Benchmark: clap::Args {
    /// What it has generators run.
    const JOBS: &[JobKind] = &[];

    /// Whether it runs on a cluster that it was given, and so has to tidy up before it ends.
    fn is_guest(&self) -> bool {
        false
    }

    async fn run(&self, context: &BenchContext) -> Result<Printout>;
}

/// What a benchmark leaves to the command line.
pub trait Frontend {
    /// Tells the user what is being done.
    fn note(&self, text: &str);

    /// Shows a run's stages, until the future is dropped.
    fn show<'a>(&'a self, title: &'a str, progress: &'a Progress)
    -> LocalBoxFuture<'a, Infallible>;

    /// The cluster that `--cluster` and `--tls` name, once it has answered.
    fn connect<'a>(
        &'a self,
        cluster: &'a str,
        tls: Option<PathBuf>,
    ) -> LocalBoxFuture<'a, Result<Endpoint>>;
}

/// What a benchmark runs with.
pub struct BenchContext {
    /// The `milonga` that servers and generators run.
    pub binary: PathBuf,
    /// Cancelling it makes a guest on a cluster tidy up and end.
    pub stop: CancellationToken,
    /// The command line.
    pub frontend: Box<dyn Frontend>,
}

impl BenchContext {
    pub(crate) fn note(&self, text: &str) {
        self.frontend.note(text);
    }

    /// Shows the stages of `work` until it ends. Nothing else may be printed meanwhile.
    pub(crate) async fn showing<T>(
        &self,
        title: &str,
        progress: &Progress,
        work: LocalBoxFuture<'_, T>,
    ) -> T {
        let Either::Left((done, _)) = select(work, self.frontend.show(title, progress)).await;
        done
    }
}
