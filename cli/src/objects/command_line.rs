//! The command that `lock run` and `queue work` are given.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::Instant;

use futures_util::future::OptionFuture;
use milonga_job::{Interrupts, Job, JobError};
use milonga_objects::lease::Lapse;
use tokio::process::Command;

/// The program and its arguments, from after `--`.
#[derive(clap::Args)]
pub(super) struct CommandLine {
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

impl CommandLine {
    pub(super) async fn start(
        &self,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
        deadline: impl Fn() -> Option<Instant>,
    ) -> Result<Job, JobError> {
        Job::start(&self.words[0], &self.words[1..], prepare, deadline).await
    }
}

/// Runs a job until it ends or its lease lapses, passes any signals on to it, and leaves nothing
/// of it.
pub(super) async fn supervise(
    mut job: Job,
    lapsed: impl Future<Output = Lapse>,
    deadline: impl Fn() -> Option<Instant>,
    mut signals: Option<Interrupts>,
) -> Result<Result<ExitStatus, Lapse>, JobError> {
    let mut lapsed = std::pin::pin!(lapsed);
    let ended = loop {
        tokio::select! {
            biased;
            lapse = &mut lapsed => break Ok(Err(lapse)),
            ended = job.wait(&deadline) => break ended.map(|it| it.ok_or(Lapse::Unconfirmed)),
            Some(signal) = OptionFuture::from(signals.as_mut().map(Interrupts::next)) => {
                job.signal(signal).await;
            }
        }
    };
    job.end().await;
    ended
}
