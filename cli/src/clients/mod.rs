//! `milonga clients`.

pub(crate) mod load;

use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::join_all;
use humantime::format_duration;
use milonga_control::{ClusterStatus, MemberStatus};
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::{Clients, Introduction};
use tokio::time::sleep;

use self::load::ClientLoad;
use crate::error::Error;
use crate::objects::field;
use crate::output::{self, Results};
use crate::runtime;
use crate::target::{Target, TargetArg};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArg,
    /// Also list the cluster's own servers, whose load is repair, retention and health checks
    #[arg(long)]
    all: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Args { target, all, json }: Args) -> Result<(), Error> {
    let lists = runtime::block_on(gather(&target.resolve()?))?;
    let mut loads = ClientLoad::by(&lists, Introduction::own().process, load::client);
    loads.retain(|load| all || !load.server);
    let mut out = Results::new();
    match json {
        true => loads.iter().try_for_each(|load| out.json(load))?,
        false => out.line(describe(&loads))?,
    }
    out.flush()
}

/// The lists of the servers that answer.
async fn gather(target: &Target) -> Result<Vec<Clients>, Error> {
    let dialer = target.dialer();
    let status = ClusterStatus::gather(&dialer, &target.servers).await;
    let members = status.map_err(|error| target.explain(error))?.members;
    let mut lists = Vec::new();
    for answer in join_all(members.iter().map(|member| ask(&dialer, member))).await {
        match answer {
            Ok(list) => lists.push(list),
            Err(why) => output::note(format_args!("warning: a server is left out: {why}")),
        }
    }
    if lists.is_empty() {
        return Err(Error::not_done("no server listed its clients; see `milonga status`"));
    }
    if let left_out @ 1.. = lists.iter().fold(0, |sum, list| list.left_out.saturating_add(sum)) {
        output::note(format_args!(
            "{left_out} connections are left out, since each server lists its busiest {}",
            Clients::MAX_LISTED
        ));
    }
    Ok(lists)
}

/// The first request begins the period that the second reports on.
async fn ask(dialer: &Dialer, member: &MemberStatus) -> Result<Clients, String> {
    member.pid.ok_or_else(|| format!("{} is down", member.address))?;
    let server = dialer.peer(member.address.clone());
    server.clients().await.map_err(|error| error.to_string())?;
    sleep(Clients::PERIOD).await;
    server.clients().await.map_err(|error| error.to_string())
}

fn describe(loads: &[ClientLoad]) -> String {
    let is_secure = loads.iter().any(|load| load.certificate.is_some());
    let header = ["PROGRAM", "PID", "HOST", "CONNECTIONS", "AGE"].into_iter();
    let header = header.chain(["APPENDS", "REQUESTS", "REFUSED", "IN", "OUT"]);
    let mut table = output::table(header.chain(is_secure.then_some("CERTIFICATE")));
    for load @ ClientLoad { rates, .. } in loads {
        let program = field(load.program.as_deref().unwrap_or("-"));
        let hosts = Vec::from_iter(load.hosts.iter().map(ToString::to_string));
        let who = [
            if load.server { format!("{program} (server)") } else { program.into() },
            load.pid.map_or("-".into(), |pid| pid.to_string()),
            hosts.join(","),
            load.connections.to_string(),
            format_duration(Duration::from_secs(load.age_s)).to_string(),
        ];
        let counts = [rates.appends_per_s, rates.requests_per_s, rates.refusals_per_s];
        let bytes = [rates.bytes_in_per_s, rates.bytes_out_per_s];
        let certificate = load.certificate.iter().map(|it| {
            field(&format!("{} {}", it.role.as_ref().unwrap_or(&it.name), it.serial)).into_owned()
        });
        table.add_row(
            who.into_iter()
                .chain(counts.map(|rate| format!("{rate:.0}/s")))
                .chain(bytes.map(|rate| format!("{}/s", ByteSize(rate as u64))))
                .chain(certificate),
        );
    }
    table.trim_fmt()
}
