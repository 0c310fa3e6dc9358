//! Counts for the four-letter words.

use std::time::Duration;

use milonga_objects::lease::Moment;

/// What has passed over one connection, or over several.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) requests: u64,
    pub(crate) replies: u64,
    pub(crate) events: u64,
    pub(crate) received_bytes: u64,
    pub(crate) sent_bytes: u64,
    /// How long requests waited for their replies.
    pub(crate) least_wait: Option<Duration>,
    pub(crate) longest_wait: Duration,
    total_wait: Duration,
}

impl Traffic {
    pub(crate) fn sent(&self) -> u64 {
        self.replies + self.events
    }

    pub(crate) fn mean_wait(&self) -> Duration {
        self.total_wait.div_f64(self.replies.max(1) as f64)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.replies += other.replies;
        self.events += other.events;
        self.received_bytes += other.received_bytes;
        self.sent_bytes += other.sent_bytes;
        self.least_wait = self.least_wait.into_iter().chain(other.least_wait).min();
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.total_wait += other.total_wait;
    }
}

/// One connection's traffic, and what it did last.
pub(crate) struct CnxnStats {
    pub(crate) traffic: Traffic,
    pub(crate) established: Moment,
    /// The code of its last request.
    pub(crate) last_op: Option<i32>,
    /// The last xid that its client chose. Those of pings and the like are negative.
    pub(crate) last_xid: i32,
    /// The zxid of its last reply, when that was made, and how long the request had waited.
    pub(crate) last_reply: (i64, Moment, Duration),
}

impl CnxnStats {
    pub(super) fn new(established: Moment) -> Self {
        let (traffic, last_reply) = (Traffic::default(), (-1, established, Duration::ZERO));
        Self { traffic, established, last_op: None, last_xid: 0, last_reply }
    }

    /// Counts a packet, which lacks its length.
    pub(super) fn received(&mut self, packet: &[u8]) {
        self.traffic.requests += 1;
        self.traffic.received_bytes += 4 + packet.len() as u64;
        if let ([xid, op, ..], _) = packet.as_chunks() {
            self.last_op = Some(i32::from_be_bytes(*op));
            if let xid @ 0.. = i32::from_be_bytes(*xid) {
                self.last_xid = xid;
            }
        }
    }

    pub(super) fn answered(&mut self, zxid: i64, now: Moment, wait: Duration) {
        let Traffic { replies, least_wait, longest_wait, total_wait, .. } = &mut self.traffic;
        *replies += 1;
        *least_wait = Some(least_wait.map_or(wait, |least| least.min(wait)));
        *longest_wait = wait.max(*longest_wait);
        *total_wait += wait;
        self.last_reply = (zxid, now, wait);
    }
}
