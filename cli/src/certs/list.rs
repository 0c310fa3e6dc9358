//! `milonga certs list`.

use std::path::PathBuf;
use std::time::SystemTime;

use comfy_table::Table;
use milonga_protocol::tls::{Authority, Issued, Role};
use serde::Serialize;

use crate::error::Error;
use crate::output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The `authority` folder that `certs init` made
    #[arg(long, value_name = "DIR")]
    authority: PathBuf,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// Of a certificate that was revoked with no record of it, only the serial is known.
#[derive(Default, Serialize)]
struct Listed {
    serial: String,
    role: Option<&'static str>,
    hosts: Vec<String>,
    expires: Option<String>,
    revoked: Option<String>,
    folder: Option<String>,
}

fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

pub(super) fn run(Args { authority, json }: Args) -> Result<(), Error> {
    let authority = Authority::open(&authority)?;
    let mut revocations = authority.revocations()?;
    let row = |Issued { serial, role, hosts, expiry, folder }| Listed {
        revoked: revocations.remove(&serial).map(date),
        serial: serial.to_string(),
        role: role.map(Role::name),
        hosts,
        expires: Some(date(expiry)),
        folder,
    };
    let mut rows = Vec::from_iter(authority.issued()?.into_iter().map(row));
    rows.extend(revocations.into_iter().map(|(serial, time)| Listed {
        serial: serial.to_string(),
        revoked: Some(date(time)),
        ..Listed::default()
    }));
    match json {
        true => rows.iter().try_for_each(output::json),
        false => output::line(table(rows).trim_fmt()),
    }
}

fn table(rows: Vec<Listed>) -> Table {
    let mut table = output::table(["SERIAL", "ROLE", "HOSTS", "EXPIRES", "REVOKED", "FOLDER"]);
    let day = |date: Option<String>| Some(date?.split_once('T')?.0.to_owned());
    for Listed { serial, role, hosts, expires, revoked, folder } in rows {
        let hosts = Some(hosts.join(",")).filter(|it| !it.is_empty());
        let cells = [Some(serial), role.map(Into::into), hosts, day(expires), day(revoked), folder];
        table.add_row(cells.map(|cell| cell.unwrap_or("-".into())));
    }
    table
}
