//! `milonga status`.

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use milonga_control::{ClusterStatus, State, StatusError};

use crate::error::Error;
use crate::target::TargetArg;
use crate::{output, runtime, zk};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArg,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let target = args.target.resolve()?;
    let dialer = target.dialer();
    let status = runtime::block_on(async {
        let status = ClusterStatus::gather(&dialer, &target.servers).await;
        let mut status = status.map_err(|error| match error {
            StatusError::Unreachable(causes) => target.unreachable(&causes),
            StatusError::NoLayout | StatusError::TwoClusters(..) => Error::not_done(error),
        })?;
        zk::add_gateways(&mut status, &target).await;
        Ok(status)
    })?;
    if args.json {
        return output::json(&status);
    }
    output::line(format_args!("{}\n\n{}", summary(&status), members(&status).trim_fmt()))?;
    for warning in &status.warnings {
        output::note(format_args!("warning: {warning}"));
    }
    Ok(())
}

fn summary(status: &ClusterStatus) -> String {
    let health = if status.healthy { "healthy" } else { "degraded" };
    let appends = if status.writable { "writable" } else { "not writable" };
    format!("epoch {}, tail {}, {health}, {appends}", status.epoch, status.tail)
}

/// One row for each drive, and for each server that has none.
fn members(status: &ClusterStatus) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(["ROLE", "ADDRESS", "PID", "STATE", "FREE", "DRIVE"]);
    for member in &status.members {
        let pid = member.pid.map_or("-".into(), |pid| pid.to_string());
        let server = [member.role.to_string(), member.address.to_string(), pid];
        if member.drives.is_empty() {
            table.add_row(server.iter().cloned().chain([member.state.to_string()]));
        }
        for drive in &member.drives {
            let free = match drive.state {
                State::Down => "-".into(),
                _ if drive.full => "full".into(),
                _ => ByteSize(drive.free_bytes).to_string(),
            };
            let drive = [drive.state.to_string(), free, drive.path.clone()];
            table.add_row(server.iter().cloned().chain(drive));
        }
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 1));
    }
    table
}
