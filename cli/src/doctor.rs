//! `milonga doctor`.

use std::path::PathBuf;

use milonga_doctor::{Finding, Grade};
use serde_json::json;

use crate::error::Error;
use crate::server::seat::local_ip;
use crate::target::FileArg;
use crate::{output, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    file: FileArg,
    /// A drive to check; repeat it for more [default: those of the file's nodes on this machine]
    #[arg(long = "drive", value_name = "PATH")]
    drives: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Args { file, mut drives, json }: Args) -> Result<(), Error> {
    let file = file.load_if_given()?;
    if drives.is_empty() {
        let nodes = file.iter().flat_map(|file| &file.nodes);
        drives.extend(
            nodes.filter(|it| local_ip(&it.address).is_some()).flat_map(|it| it.drives.clone()),
        );
    }
    let servers = file.iter().flat_map(|file| file.servers());
    let mut findings =
        milonga_doctor::examine(&drives, &Vec::from_iter(servers.filter_map(|it| local_ip(&it))));
    if let Some(file) = &file {
        let tls = file.credentials();
        findings.push(milonga_doctor::certificate(&tls));
        if let Ok(tls) = tls {
            findings.extend(runtime::block_on(async {
                Ok(milonga_doctor::reach(file, tls.as_ref()).await)
            })?);
        }
    }
    if json {
        output::json(&json!({ "findings": findings }))
    } else {
        findings.iter().try_for_each(print)
    }?;
    if drives.is_empty() {
        output::note(
            "no drive was checked; give --drive, or --cluster with a file that has a node here",
        );
    }
    match findings.iter().filter(|finding| finding.grade == Grade::Failure).count() {
        0 => Ok(()),
        failures => Err(Error::not_done(format!("{failures} of {} checks failed", findings.len()))),
    }
}

fn print(Finding { check, subject, grade, found, remedy }: &Finding) -> Result<(), Error> {
    let grade = match grade {
        Grade::Ok => "ok",
        Grade::Warning => "WARN",
        Grade::Failure => "FAIL",
    };
    let subject = subject.as_ref().map(|subject| format!("{subject}: ")).unwrap_or_default();
    output::line(format_args!("{grade:<4}  {check:<12}  {subject}{found}"))?;
    remedy.iter().try_for_each(|remedy| output::line(format_args!("{:20}remedy: {remedy}", "")))
}
