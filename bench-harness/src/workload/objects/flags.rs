//! The flags and defaults that the workloads on objects share.

use bytesize::GIB;
use serde::{Deserialize, Serialize};

use super::scope::Packing;
use crate::parse;

pub(super) const IN_FLIGHT: usize = 256;
pub(super) const IN_FLIGHT_HELP: &str =
    "Calls that each client has in flight [default: 256 in all]";
/// For writes that only prepare what is measured.
pub(super) const LOADING_IN_FLIGHT: usize = 2048;
/// An object's room in the log, for its checkpoints and its history, in multiples of its size.
const ROOM_PER_DATA: u64 = 5;

/// The size of a log that holds objects of `data` bytes with ease.
pub(super) fn room_for(data: u64) -> u64 {
    data.saturating_mul(ROOM_PER_DATA).saturating_add(GIB)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::Args)]
pub(crate) struct ValueFlags {
    /// The size of a value
    #[arg(long, default_value = "100", value_parser = parse::length)]
    pub(crate) size: usize,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct PackingFlags {
    /// The most writes or commits that share an entry [default: 1024]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    records_per_entry: Option<u32>,
    /// As in the Tango paper: entries of 4 KiB with up to four records, and no checkpoints
    #[arg(long, conflicts_with = "records_per_entry")]
    paper_entries: bool,
}

impl PackingFlags {
    pub(crate) const PAPER: Self = Self { records_per_entry: None, paper_entries: true };

    pub(super) fn resolve(self) -> Packing {
        let records_per_entry = self.records_per_entry.map(|records| records as usize);
        if self.paper_entries {
            Packing::PAPER
        } else {
            Packing { records_per_entry, ..Packing::default() }
        }
    }
}
