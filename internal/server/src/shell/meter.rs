//! Counts of what a server does. Each core writes its own, with plain stores, and any thread reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use milonga_protocol::wire::{Refusal, Request, UnitOp};

/// A histogram's bounds double from 2^14 ns, about 16 µs, to about 4 s.
const BUCKETS: usize = 19;
const FIRST_BOUND_BITS: u32 = 14;

/// The kinds of request that are counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestKind {
    Token,
    Tail,
    Write,
    Read,
    List,
    Trim,
    /// A long poll, so that its time says nothing of the server.
    Wait,
    Other,
}

const KINDS: [&str; 8] = ["token", "tail", "write", "read", "list", "trim", "wait", "other"];
const REFUSALS: [&str; 10] = [
    "wrong_epoch",
    "unknown_unit",
    "out_of_service",
    "full",
    "in_doubt",
    "corrupt",
    "stream_limit",
    "invalid",
    "forbidden",
    "other_cluster",
];

impl RequestKind {
    /// The kind of a request that does not wait.
    pub(crate) fn of(request: &Request) -> Self {
        match request {
            Request::Tokens { .. } => Self::Token,
            Request::Tail { .. } => Self::Tail,
            Request::Unit { op: UnitOp::Write(_), .. } => Self::Write,
            Request::Unit {
                op: UnitOp::Read { .. } | UnitOp::Scan(_) | UnitOp::Verify(_), ..
            } => Self::Read,
            Request::Unit {
                op:
                    UnitOp::List { .. }
                    | UnitOp::Gaps(_)
                    | UnitOp::Usage(_)
                    | UnitOp::Measure { .. }
                    | UnitOp::Names(_),
                ..
            } => Self::List,
            Request::Unit { op: UnitOp::Trim { .. }, .. } => Self::Trim,
            _ => Self::Other,
        }
    }
}

/// It has one writer, so adding takes no locked instruction.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

#[derive(Default)]
struct Histogram {
    /// The last is for all above the highest bound.
    buckets: [Count; BUCKETS + 1],
    nanos: Count,
}

/// One core's counts, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Meter {
    requests: [Histogram; KINDS.len()],
    refusals: [Count; REFUSALS.len()],
    pub(crate) opened: Count,
    pub(crate) closed: Count,
    pub(crate) turned_away: Count,
}

impl Meter {
    pub(crate) fn answered(&self, kind: RequestKind, took: Duration) {
        let (histogram, nanos) = (&self.requests[kind as usize], took.as_nanos() as u64);
        let bucket = u64::BITS - (nanos >> FIRST_BOUND_BITS).leading_zeros();
        histogram.buckets[BUCKETS.min(bucket as usize)].add(1);
        histogram.nanos.add(nanos);
    }

    pub(crate) fn refused(&self, refusal: &Refusal) {
        let index = match refusal {
            Refusal::WrongEpoch => 0,
            Refusal::UnknownUnit => 1,
            Refusal::OutOfService => 2,
            Refusal::Full | Refusal::NoRoom { .. } => 3,
            Refusal::InDoubt => 4,
            Refusal::Corrupt => 5,
            Refusal::StreamLimit => 6,
            Refusal::Invalid(_) => 7,
            Refusal::Forbidden => 8,
            Refusal::OtherCluster => 9,
        };
        self.refusals[index].add(1);
    }
}

/// How long one kind of request took, from the batch of events that read it to the one that
/// answered it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestLatencies {
    /// The kind.
    pub kind: &'static str,
    /// Rising bounds, each with the requests that took less.
    pub below: Vec<(Duration, u64)>,
    /// All the requests.
    pub count: u64,
    /// The sum of their times.
    pub total: Duration,
}

/// The counts of every core of a server.
#[derive(Clone)]
pub struct Meters(pub(crate) Vec<Arc<Meter>>);

impl Meters {
    pub(crate) fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| Arc::default()).collect())
    }

    fn sum(&self, count: impl Fn(&Meter) -> &Count) -> u64 {
        self.0.iter().map(|meter| count(meter).0.load(Relaxed)).fold(0, u64::wrapping_add)
    }

    /// The requests that were answered, by kind.
    pub fn requests(&self) -> impl Iterator<Item = RequestLatencies> {
        KINDS.into_iter().enumerate().map(|(index, kind)| {
            let (mut below, mut count) = (Vec::new(), 0);
            for bucket in 0..=BUCKETS {
                count += self.sum(|meter| &meter.requests[index].buckets[bucket]);
                let bound = Duration::from_nanos(1 << FIRST_BOUND_BITS << bucket);
                below.extend((bucket < BUCKETS).then_some((bound, count)));
            }
            let total = Duration::from_nanos(self.sum(|meter| &meter.requests[index].nanos));
            RequestLatencies { kind, below, count, total }
        })
    }

    /// The requests that were refused, by reason.
    pub fn refusals(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let count = |(index, reason)| (reason, self.sum(|meter| &meter.refusals[index as usize]));
        (0_u8..).zip(REFUSALS).map(count)
    }

    /// The connections that are open.
    pub fn connections(&self) -> u64 {
        let closed = self.sum(|meter| &meter.closed);
        self.sum(|meter| &meter.opened).saturating_sub(closed)
    }

    /// The connections that were closed for a limit, a failed handshake or broken bytes.
    pub fn turned_away(&self) -> u64 {
        self.sum(|meter| &meter.turned_away)
    }
}
