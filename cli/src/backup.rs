//! `milonga backup` and `milonga restore`.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use bytesize::ByteSize;
use milonga_client::Offset;
use milonga_control::{BackupError, BackupSet, Manifest};
use serde_json::json;

use crate::error::Error;
use crate::target::{self, FileArg, TargetArg};
use crate::{output, runtime};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// A new file
    path: PathBuf,
    /// Copy only what follows this earlier backup
    #[arg(long, value_name = "FILE")]
    since: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArg,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// A whole backup, and those that follow it, in any order
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Only check the files; this needs no cluster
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
fn progress(verb: &str) -> impl FnMut(u64) {
    let mut told = Instant::now();
    move |entries| {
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
    let manifest = runtime::block_on(async {
        let mut interrupts = runtime::Interrupts::catch()?;
        let copy = milonga_control::backup(
            &dialer,
            &target.servers,
            &path,
            since.as_deref(),
            progress("copied"),
        );
        tokio::select! {
            copied = copy => copied.map_err(|error| match error {
                BackupError::Cluster(error) => target.explain(error),
                error => error.into(),
            }),
            // Dropping the copy removes its unfinished file.
            _ = interrupts.next() => Err(Error::not_done("interrupted; no backup was written")),
        }
    })?;
    if json {
        return output::json(&manifest);
    }
    let Manifest { from, end, entries, bytes, .. } = manifest;
    output::line(format_args!(
        "{} holds the log from offset {from} up to {end}; entries: {entries}, size: {}",
        path.display(),
        ByteSize(bytes)
    ))
}

pub(crate) fn restore(
    RestoreArgs { paths, check, base, file, json }: RestoreArgs,
) -> Result<(), Error> {
    // A mistake here is told before the files are read, which can take hours.
    let operator = (!check)
        .then(|| file.load().and_then(|it| target::operator(&it, &target::control_dialer(&it)?)));
    let operator = operator.transpose()?;
    let set = BackupSet::check(&paths, progress("checked"))?;
    let (end, entries) = (set.manifest.end, set.entries);
    let restore = |mut operator: milonga_control::Operator| {
        let base = base.unwrap_or_else(|| set.usual_base(SystemTime::now()));
        runtime::block_on(async {
            Ok(operator.restore(&set, base, progress("loaded")).await?.base)
        })
    };
    match operator.map(restore).transpose()? {
        base if json => output::json(&json!({ "end": end, "entries": entries, "base": base })),
        Some(base) => output::line(format_args!(
            "restored {entries} entries below offset {end}; the log goes on from {base}"
        )),
        None => output::line(format_args!(
            "the backup is whole, with {entries} entries below offset {end}"
        )),
    }
}
