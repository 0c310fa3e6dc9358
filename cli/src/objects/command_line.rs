//! The command that `lock run` and `queue work` are given.

use std::ffi::OsString;
use std::time::Instant;

use milonga_job::{Job, JobError};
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
