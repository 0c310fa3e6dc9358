//! What the workloads on the log append.

use bytesize::{ByteSize, MIB};
use milonga_client::MAX_PAYLOAD;
use serde::{Deserialize, Serialize};

use crate::command::SteadyFlags;
use crate::{Error, Load, Result, parse};

const BLOCK: usize = 4096;
const MAX_STREAMS: usize = 1 << 20;
/// A shard takes a stream for each so many of its bytes, up to a number.
const DRIVE_PER_STREAM: u64 = 32 << 10;
const MOST_ON_A_SHARD: usize = 1 << 19;
/// The calls in flight at which appends and reads of 4 KiB reach their best rate.
const BEST_IN_FLIGHT: usize = 512;
/// The same for small appends.
const SMALL_IN_FLIGHT: usize = 4096;
/// More than a drive keeps beside an entry, and the least of a segment that any entry takes.
const ENTRY_OVERHEAD: usize = 64;
/// A segment is closed early if its entries change streams more often than once in so many bytes.
const SEGMENT_PER_CHANGE: usize = 2048;
/// More writes than one client's entries are spread over, at a time and in a second.
const WRITES_IN_FLIGHT: usize = 16;
const WRITES_PER_S: f64 = 50_000.0;
/// Larger entries keep a drive busy with fewer calls.
const BYTES_IN_FLIGHT: usize = 32 << 20;

/// The size of a log that holds `data` with ease.
pub(super) fn room_for(data: u64) -> u64 {
    data.saturating_add(data / 2).saturating_add(128 * MIB)
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::Args)]
pub(crate) struct EntrySpec {
    /// The size of an entry
    #[arg(long, default_value = "4KiB", value_parser = parse::length)]
    pub(crate) size: usize,
    /// Deal the entries to this many streams, one each; with --cluster, to at least one
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) streams: usize,
}

impl EntrySpec {
    /// Checks that they can be appended.
    pub(super) fn validate(&self) -> Result<()> {
        if self.size > MAX_PAYLOAD {
            Err(Error::Settings(milonga_client::Error::TooLarge(self.size).to_string()))
        } else if self.streams > MAX_STREAMS {
            Err(Error::Settings(format!("there can be at most {MAX_STREAMS} streams")))
        } else {
            Ok(())
        }
    }

    /// The size of a drive whose limit on streams allows for these.
    pub(super) fn room_for_streams(&self) -> u64 {
        self.streams.next_power_of_two().min(MOST_ON_A_SHARD) as u64 * DRIVE_PER_STREAM
    }

    /// The calls in flight, over all clients, unless the user says otherwise.
    pub(super) fn in_flight(&self) -> usize {
        BEST_IN_FLIGHT.min(BYTES_IN_FLIGHT / self.size.max(1))
    }

    /// The same for appends alone, which share the cost of a run the better the more there are.
    pub(super) fn appends_in_flight(&self) -> usize {
        (BEST_IN_FLIGHT * BLOCK / self.size.max(1)).min(SMALL_IN_FLIGHT).max(self.in_flight())
    }

    /// Checks them, and gives the load that the flags ask for. By default it keeps the cluster's
    /// hardware busy, as `in_flight` calls would one chain on this machine.
    pub(super) fn full_load(&self, flags: &SteadyFlags, in_flight: usize) -> Result<Load> {
        self.validate()?;
        let (clients, in_flight) = flags.cluster.temporary.full_load(self.size, in_flight)?;
        flags.load(clients, in_flight)
    }

    /// How many can be counted on to take about `bytes` of a drive. At a low rate each is written
    /// by itself, in whole blocks.
    pub(super) fn fitting(&self, bytes: u64) -> usize {
        (bytes / self.size.max(1).next_multiple_of(BLOCK) as u64) as usize
    }

    /// The same under `load`, whose entries share their writes if it is heavy enough.
    pub(super) fn fitting_under(&self, load: &Load, bytes: u64) -> usize {
        let batch = load.ops_per_call as usize;
        let by_rate = load.rate.map(|rate| (rate / load.clients as f64 / WRITES_PER_S) as usize);
        let together =
            (load.in_flight * batch / WRITES_IN_FLIGHT).min(by_rate.unwrap_or(usize::MAX));
        let each = self.size + ENTRY_OVERHEAD + BLOCK / together.max(batch);
        let each = each.max(if self.streams > 1 { SEGMENT_PER_CHANGE / batch } else { 0 });
        self.fitting(bytes).max((bytes / each as u64) as usize)
    }

    /// How many hold `data` bytes, unless that is over `share` of the `free` bytes.
    pub(super) fn holding(&self, data: u64, free: u64, share: f64) -> Result<usize> {
        // Entries that are smaller than their index costs must not make the count boundless.
        let each = self.size.max(128) as u64;
        let (count, most) = (data.div_ceil(each).max(1), (free as f64 * share) as u64);
        if count.saturating_mul(each) <= most {
            return Ok(count as usize);
        }
        let [data, most] = [data.max(each), most].map(ByteSize);
        let why = format!("the drives have room for {most} of this workload's data, not {data}");
        Err(Error::Settings(format!("{why}; ask for less data, or for larger drives")))
    }
}
