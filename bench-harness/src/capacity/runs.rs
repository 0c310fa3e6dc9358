//! How a client's appends share runs and parts, and what each then takes of a link and a drive.

use milonga_server::reactor::BLOCK;

use super::cluster::LoadedCluster;

/// As in a client: with this many runs in flight, entries gather for the next.
pub(super) const EAGER_RUNS: usize = 3;
const MOST_ENTRIES: usize = 4096;
const MOST_BYTES: usize = 512 << 10;
/// An entry's row, and the header of a part that is on one stream. Both are in a message, a frame's table and an index.
pub(super) const ROW: f64 = 8.0;
pub(super) const PART_HEADER: f64 = 36.0;
/// A message, less the entries that it may carry.
const MESSAGE: f64 = 32.0;
/// Ethernet, IP and TCP headers, on packets of 1,500 bytes.
const HEADERS: f64 = 1514.0 / 1448.0;

/// What bytes of a connection take of a link.
pub(super) fn on_a_link(bytes: f64) -> f64 {
    bytes * HEADERS
}

/// The same for a message with these.
pub(super) fn message(bytes: f64) -> f64 {
    on_a_link(MESSAGE + bytes)
}

impl LoadedCluster<'_> {
    pub(super) fn size(&self) -> f64 {
        self.mix.log.size as f64
    }

    pub(super) fn longest_run(&self) -> usize {
        (MOST_BYTES / self.mix.log.size.max(1)).clamp(1, MOST_ENTRIES)
    }

    /// While nothing queues. Queues make runs longer, and so cheaper.
    pub(super) fn entries_in_a_run(&self) -> f64 {
        let (network, drive) = (self.profile.network, self.profile.drive);
        let in_flight = (1 + self.wanted.copies) as f64 * network.round_trip + drive.write_latency;
        let gathered = self.mix.log.appends / self.clients() as f64 * in_flight / EAGER_RUNS as f64;
        gathered.max(self.wanted.batch as f64).min(self.longest_run() as f64)
    }

    /// The entries of a run of this length that go to one chain together.
    pub(super) fn entries_in_a_part(&self, run: f64) -> f64 {
        let stripe = self.profile.storage.stripe as f64;
        if self.chains() > 1 { run / (1.0 + (run - 1.0) / stripe) } else { run }
    }

    /// The bytes on a link of a part of so many entries.
    pub(super) fn sent(&self, entries: f64) -> f64 {
        message(PART_HEADER + entries * (self.size() + ROW))
    }

    /// The bytes of a drive that an entry takes in a full frame, in a part of so many.
    pub(super) fn stored(&self, part: f64) -> f64 {
        self.size() + 2.0 * (ROW + PART_HEADER / part)
    }

    /// The bytes of the blocks that an entry lies in, on average.
    pub(super) fn fetched(&self) -> f64 {
        let size = self.mix.log.size;
        (if size.is_multiple_of(BLOCK) { size } else { size + BLOCK }) as f64
    }
}
