//! `milonga backup` and `milonga restore`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use milonga_client::Offset;
use milonga_control::{
    BackupContents, BackupError, BackupSet, Destination, Manifest, RestoreProgress,
};
use serde_json::json;

use crate::error::Error;
use crate::target::{self, FileArg, TargetArg};
use crate::{output, runtime};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// A new file, a pipe, or - for standard output
    path: PathBuf,
    /// Copy only what follows this earlier backup: a file, a pipe, or - for standard input
    #[arg(long, value_name = "FILE")]
    since: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArg,
    /// Print one JSON object; on standard error, if the backup goes to standard output
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// A whole backup, and those that follow it, in any order: files, pipes, or - for standard
    /// input
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Only check the backups; this needs no cluster
    #[arg(long)]
    check: bool,
    /// Where the log goes on, which must be above every offset that the old cluster granted
    /// [default: 2^20 for each second since the start of 2026, or more if the backup needs it]
    #[arg(long, value_name = "OFFSET", conflicts_with = "check")]
    base: Option<Offset>,
    #[command(flatten)]
    file: FileArg,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Tells now and then how many entries are done.
fn progress() -> impl FnMut(&str, u64) {
    let mut told = Instant::now();
    move |verb, entries| {
        if told.elapsed() >= PROGRESS_INTERVAL {
            output::note(format_args!("{verb} {entries} entries"));
            told = Instant::now();
        }
    }
}

pub(crate) fn backup(BackupArgs { path, since, target, json }: BackupArgs) -> Result<(), Error> {
    let target = target.resolve()?;
    let dialer = target.dialer();
    target::require_admin(&dialer)?;
    // These can wait for the other end of a pipe, so they come while a signal still ends the process.
    let destination = Destination::open(&path)?;
    let earlier = since.as_deref().map(Manifest::read).transpose()?;
    let (name, is_printed) = (destination.name().to_owned(), destination.is_standard_output());
    let manifest = runtime::block_on(async {
        let (mut interrupts, mut tell) = (milonga_job::Interrupts::catch()?, progress());
        let copied = |entries| tell("copied", entries);
        let copy = milonga_control::backup(&dialer, &target.servers, destination, earlier, copied);
        tokio::select! {
            copied = copy => copied.map_err(|error| match error {
                BackupError::Cluster(error) => target.explain(error),
                error => error.into(),
            }),
            // Dropping the copy removes its unfinished file.
            _ = interrupts.next() => Err(Error::not_done("interrupted; no whole backup was written")),
        }
    })?;
    let Manifest { from, end, entries, bytes, .. } = manifest;
    let report = match json {
        true => serde_json::to_string(&manifest).expect("a manifest is plain data"),
        false => format!(
            "{name} holds the log from offset {from} up to {end}; entries: {entries}, size: {}",
            ByteSize(bytes)
        ),
    };
    if is_printed {
        output::note(report);
        return Ok(());
    }
    output::line(report)
}

pub(crate) fn restore(
    RestoreArgs { paths, check, base, file, json }: RestoreArgs,
) -> Result<(), Error> {
    // A mistake here is told before the files are read, which can take hours.
    let operator = (!check)
        .then(|| file.load().and_then(|it| target::operator(&it, &target::control_dialer(&it)?)));
    let operator = operator.transpose()?;
    let (set, mut tell) = (BackupSet::open(&paths)?, progress());
    let (BackupContents { end, entries }, base) = match operator {
        None => (set.check(|entries| tell("checked", entries))?, None),
        Some(mut operator) => runtime::block_on(async {
            let progress = |progress| match progress {
                RestoreProgress::Checked(entries) => tell("checked", entries),
                RestoreProgress::Loaded(entries) => tell("loaded", entries),
            };
            let restored = operator.restore(set, base, progress).await?;
            Ok((restored.contents, Some(restored.base)))
        })?,
    };
    match base {
        _ if json => output::json(&json!({ "end": end, "entries": entries, "base": base })),
        Some(base) => output::line(format_args!(
            "restored {entries} entries below offset {end}; the log goes on from {base}"
        )),
        None => output::line(format_args!(
            "the backup is whole, with {entries} entries below offset {end}"
        )),
    }
}
