//! `milonga inspect`.

use std::fmt::Display;
use std::path::PathBuf;

use bytesize::ByteSize;
use milonga_node::{Inspection, ShardInspection};
use milonga_protocol::wire::Offset;
use milonga_server::reactor::Drive;

use crate::error::Error;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or a block device that no node has open
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Args { path, json }: Args) -> Result<(), Error> {
    let failed = |cause: &dyn Display| {
        Error::not_done(format!("cannot inspect {}: {cause}", path.display()))
    };
    let drive = Drive::open_read_only(&path).map_err(|error| failed(&error))?;
    let inspection = milonga_node::inspect(&drive).map_err(|error| failed(&error))?;
    if json { output::json(&inspection) } else { output::line(describe(&inspection).join("\n")) }?;
    if inspection.is_damaged() {
        return Err(Error::not_done(
            "the drive is damaged; start its node, and run `milonga scrub`",
        ));
    }
    Ok(())
}

fn describe(
    Inspection { cluster, unit, geometry, superblock_damaged, shards }: &Inspection,
) -> Vec<String> {
    let (capacity, zone) = (ByteSize(geometry.capacity()), ByteSize(geometry.zone_bytes.into()));
    let mut lines = vec![
        format!("unit {unit} of cluster {cluster}"),
        format!(
            "capacity: {capacity}, shards: {}, zones in each: {} of {zone}",
            geometry.shards, geometry.zones
        ),
    ];
    lines.extend(superblock_damaged.then(|| "damage: one copy of the superblock".into()));
    lines.extend(
        shards.iter().enumerate().flat_map(|(number, shard)| describe_shard(number, shard)),
    );
    lines
}

fn describe_shard(number: usize, shard: &ShardInspection) -> Vec<String> {
    let ShardInspection {
        epoch,
        sealed,
        trimmed,
        tail,
        entries,
        junk,
        streams,
        segments,
        free_zones,
        ..
    } = shard;
    let mut lines = vec![
        format!(
            "shard {number}: epoch {epoch}, sealed {sealed}, trimmed below {trimmed}, tail {tail}"
        ),
        format!(
            "  entries: {entries}, junk: {junk}, streams: {streams}, segments: {segments}, free zones: {free_zones}"
        ),
    ];
    if shard.in_doubt {
        lines.push("  it did not stop cleanly, and will be compared with its chain".into());
    }
    if shard.corrupt > 0 {
        lines.push(format!(
            "  damage: the entries at offsets {}",
            output::some_of(&shard.corrupt_offsets, shard.corrupt)
        ));
    }
    if shard.damaged_indexes > 0 {
        lines.push(format!("  damage: the indexes of {} segments", shard.damaged_indexes));
    }
    if shard.lost_below > Offset(0) {
        lines.push(format!("  damage: entries are missing below offset {}", shard.lost_below));
    }
    lines
}
