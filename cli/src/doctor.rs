//! `milonga doctor`.

use std::path::PathBuf;

use futures_util::future::{join, join_all};
use milonga_control::{ClusterFile, Layouts, local_ip};
use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_server::doctor::{self, Finding, Grade};
use serde_json::json;

use crate::error::Error;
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
        doctor::examine(&drives, &Vec::from_iter(servers.filter_map(|it| local_ip(&it))));
    if let Some(file) = &file {
        let tls = file.credentials();
        findings.push(doctor::certificate(&tls));
        if let Ok(tls) = tls {
            findings.extend(runtime::block_on(async { Ok(reach_all(file, tls.as_ref()).await) })?);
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

/// Calls every server, and every place that keeps layouts.
async fn reach_all(file: &ClusterFile, tls: Option<&Credentials>) -> Vec<Finding> {
    let (dialer, servers) = (
        Dialer::new(ConnectionRole::Client, Some(file.id())).with_tls(tls.cloned()),
        file.servers(),
    );
    let servers =
        servers.iter().map(async |address| doctor::reach(&dialer, address).await.of(address));
    let stores = file.etcd().iter().map(async |endpoint| {
        let alone = ClusterFile { layouts: Layouts::Etcd(vec![endpoint.clone()]), ..file.clone() };
        etcd(&alone, tls).await.of(&endpoint.address)
    });
    let (servers, stores) = join(join_all(servers), join_all(stores)).await;
    [servers, stores].concat()
}

async fn etcd(file: &ClusterFile, tls: Option<&Credentials>) -> Finding {
    let store = match file.store(tls) {
        Ok(store) => store,
        Err(error) => {
            return Finding::ok("etcd", error)
                .warn("only sequencers and operators need it; check from one of those");
        }
    };
    match store.latest().await {
        Ok(Some(layout)) => Finding::ok("etcd", format!("it has epoch {}", layout.epoch)),
        Ok(None) => Finding::ok("etcd", "it answers, and has no layout yet"),
        Err(error) => Finding::ok("etcd", error)
            .fail("start it with the certificates of its host, and check that it has a quorum"),
    }
}
