//! What is compared. A row is data, so a new comparison is one more entry in [`ROWS`].

use serde::Serialize;

use self::Contender::{
    Alone, AtHalfPeak, Batches, Bench, Etcd, Fio, Floor, Gateway, Nats, Once, Redis, Sum, Valkey,
    ZooKeeper,
};
use self::PeerCall::{Append, Fill, GetData, SetData, SyncAndGetData, Transact};

/// One piece of work, and those who are given it.
#[derive(Debug)]
pub(super) struct PeerRow {
    /// What chooses it on the command line.
    pub(super) name: &'static str,
    /// The work, in a few words.
    pub(super) work: &'static str,
    pub(super) criterion: Criterion,
    /// The calls that each side has in flight, over all its connections. Of several, each side
    /// gets the one with which its rate is highest.
    pub(super) in_flight: &'static [usize],
    /// The connections that those are dealt to, where the side does not say.
    pub(super) connections: usize,
    pub(super) milonga: Contender,
    pub(super) against: &'static [Contender],
}

/// The figure by which the sides of a row are compared.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Criterion {
    /// Calls a second.
    OpsPerS,
    /// A call's median time.
    P50Us,
    /// The 99th percentile of Milonga's calls, against the median of the others'.
    P99Us,
    /// What one server holds.
    MemoryBytes,
}

impl Criterion {
    /// The figure that is taken of a row's `nth` side. Milonga's is the first.
    pub(super) fn of_side(self, nth: usize) -> Self {
        match self {
            Self::P99Us if nth > 0 => Self::P50Us,
            same => same,
        }
    }
}

/// One side of a row. In its arguments, `{data}` stands for the bytes of the working set.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "peers"), expect(dead_code, reason = "only clients make the calls"))]
pub(super) enum Contender {
    /// `milonga bench`, with this many clients.
    Bench(usize, &'static str),
    /// The same with one call at a time, whatever the row has in flight.
    Alone(&'static str),
    /// The same with calls of this many entries, each of which counts as one in flight.
    Batches(usize, &'static str),
    /// The same in an open loop, at half the rate of a closed loop that runs just before.
    AtHalfPeak(&'static str),
    /// A workload of `milonga bench` that sets its own load.
    Once(&'static str),
    /// Two durable copies of entries of 4 KiB, with nothing else of a log.
    Floor,
    /// No run, but a name for the medians of the row's earlier peers, each taken so many times.
    Sum(&'static str, &'static [f64]),
    /// fio, each of whose I/Os does the work of this many calls.
    Fio(usize, &'static str),
    /// `redis-benchmark`'s `INCR`.
    Redis,
    /// Milonga's gateway, through ZooKeeper's client.
    Gateway(PeerCall),
    Valkey(PeerCall),
    Nats(PeerCall),
    Etcd(PeerCall),
    ZooKeeper(PeerCall),
}

/// What a client does again and again. A number is the bytes that it writes.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "peers"), expect(dead_code, reason = "only clients make the calls"))]
pub(super) enum PeerCall {
    Append(usize),
    /// Reads three keys, and writes three others if those are unchanged. It is tried once.
    Transact,
    SetData(usize),
    GetData,
    SyncAndGetData,
    /// Creates znodes once, to see what memory they take.
    Fill,
}

/// A store of small entries does best with one of these in flight.
const MANY: &[usize] = &[1024, 4096, 16_384];

// `--steady` goes round a quarter of each drive first, so these write over blocks that were written
// before, as a node does for all but the start of its life.
const STEADY_100: &str = "append --size 100 --steady";
const STEADY_4K: &str = "append --size 4KiB --steady";
const ONE_100: &str = "append --size 100 --steady --drive-size 128MiB";
const ONE_4K: &str = "append --size 4KiB --steady --drive-size 128MiB";

const LARGE_WRITES: &str = "--rw=write --bs=256k --sync=dsync --size=256M";
const RANDOM_READS: Contender =
    Fio(1, "--rw=randread --bs=4k --norandommap --randrepeat=0 --size={data}");

/// Every row, in the order in which they run. ZooKeeper's are last, since its servers are kept.
pub(super) const ROWS: &[PeerRow] = &[
    PeerRow {
        name: "append-100",
        work: "Appends of 100 B",
        criterion: Criterion::OpsPerS,
        in_flight: MANY,
        connections: 4,
        milonga: Bench(1, "append --size 100"),
        against: &[Valkey(Append(100)), Nats(Append(100)), Etcd(Append(100))],
    },
    against_valkey(
        "append-many",
        "Appends of 100 B, 1,024 at a call",
        Batches(1024, "append --size 100"),
    ),
    against_valkey(
        "append-ordered",
        "One ordered producer of 100 B, against four connections in no order",
        Bench(1, "append --size 100 --ordered"),
    ),
    against_valkey(
        "append-lines",
        "`log append --lines` of 100 B from its start to its exit, against the same",
        Once("lines"),
    ),
    PeerRow {
        name: "append-4k",
        work: "Appends of 4 KiB",
        criterion: Criterion::OpsPerS,
        in_flight: &[256, 1024, 4096],
        connections: 4,
        milonga: Bench(1, "append --size 4KiB"),
        against: &[Valkey(Append(4096)), Nats(Append(4096)), Etcd(Append(4096))],
    },
    PeerRow {
        name: "append-one",
        work: "One append of 100 B at a time; Milonga's drives have been written before",
        criterion: Criterion::P50Us,
        in_flight: &[1],
        connections: 1,
        milonga: Bench(1, ONE_100),
        against: &[Valkey(Append(100)), Nats(Append(100)), Etcd(Append(100))],
    },
    PeerRow {
        name: "append-floor",
        work: "Appends of 4 KiB, against batches that are only checksummed and mirrored",
        criterion: Criterion::OpsPerS,
        in_flight: &[256, 512, 1024, 2048],
        connections: 1,
        milonga: Bench(1, STEADY_4K),
        against: &[Floor],
    },
    PeerRow {
        name: "append-streams",
        work: "Appends of 4 KiB on 1,000 streams, against on none",
        criterion: Criterion::OpsPerS,
        in_flight: &[1024],
        connections: 1,
        milonga: Bench(1, "append --size 4KiB --steady --streams 1000"),
        against: &[Bench(1, STEADY_4K)],
    },
    PeerRow {
        name: "append-threads",
        work: "Appends of 100 B on tokio's multi-threaded runtime, against the single-threaded",
        criterion: Criterion::OpsPerS,
        in_flight: MANY,
        connections: 1,
        milonga: Bench(1, "append --size 100 --steady --multi-threaded"),
        against: &[Bench(1, STEADY_100)],
    },
    PeerRow {
        name: "append-p99-100",
        work: "The p99 of appends of 100 B at half their peak rate, against one at a time",
        criterion: Criterion::P99Us,
        in_flight: &[4096],
        connections: 1,
        milonga: AtHalfPeak(STEADY_100),
        against: &[Alone(ONE_100)],
    },
    PeerRow {
        name: "append-p99-4k",
        work: "The p99 of appends of 4 KiB at half their peak rate, against one at a time",
        criterion: Criterion::P99Us,
        in_flight: &[512],
        connections: 1,
        milonga: AtHalfPeak(STEADY_4K),
        against: &[Alone(ONE_4K)],
    },
    PeerRow {
        name: "follow",
        work: "From the call of an append of 100 B until another client has it, against the append",
        criterion: Criterion::P50Us,
        in_flight: &[1],
        connections: 1,
        milonga: Bench(1, "append --size 100 --steady --drive-size 128MiB --follow"),
        against: &[Bench(1, "append --size 100 --steady --drive-size 128MiB --streams 1")],
    },
    PeerRow {
        name: "tx",
        work: "Transactions of three reads and three writes; Milonga reads its client's own view",
        criterion: Criterion::OpsPerS,
        in_flight: &[1024],
        connections: 4,
        milonga: Bench(1, "tx"),
        against: &[Valkey(Transact), Etcd(Transact)],
    },
    PeerRow {
        name: "tx-threads",
        work: "The same on tokio's multi-threaded runtime, against the single-threaded",
        criterion: Criterion::OpsPerS,
        in_flight: &[1024],
        connections: 1,
        milonga: Bench(1, "tx --multi-threaded"),
        against: &[Bench(1, "tx")],
    },
    PeerRow {
        name: "put",
        work: "Puts of 100 B among 100,000 keys of a map, against plain appends",
        criterion: Criterion::OpsPerS,
        in_flight: &[1024, 4096],
        connections: 1,
        milonga: Bench(1, "put"),
        against: &[Bench(1, STEADY_100)],
    },
    PeerRow {
        name: "disk-append",
        work: "Appends of 4 KiB, against writes of 256 KiB that hold two copies of 32",
        criterion: Criterion::OpsPerS,
        in_flight: &[512],
        connections: 1,
        milonga: Bench(1, STEADY_4K),
        against: &[Fio(32, LARGE_WRITES)],
    },
    PeerRow {
        name: "disk-append-one",
        work: "One append of 4 KiB at a time, against one durable write and one round trip",
        criterion: Criterion::P50Us,
        in_flight: &[1],
        connections: 1,
        milonga: Bench(1, ONE_4K),
        against: &[
            Fio(1, "--rw=write --bs=4k --sync=dsync --size=32M"),
            Bench(1, "sequencer --echo"),
            Sum("one write and three echoes", &[1.0, 3.0]),
        ],
    },
    PeerRow {
        name: "disk-read",
        work: "Random reads of 4 KiB",
        criterion: Criterion::OpsPerS,
        in_flight: &[512],
        connections: 1,
        milonga: Bench(1, "read --size 4KiB --data {data}"),
        against: &[RANDOM_READS],
    },
    PeerRow {
        name: "disk-read-stream",
        work: "Random reads of 4 KiB entries that are on a stream",
        criterion: Criterion::OpsPerS,
        in_flight: &[512],
        connections: 1,
        milonga: Bench(1, "read --size 4KiB --streams 1 --data {data}"),
        against: &[RANDOM_READS],
    },
    PeerRow {
        name: "disk-read-in-order",
        work: "One reader of a stream of 100 B entries, against reads of 1 MiB that hold as many bytes",
        criterion: Criterion::OpsPerS,
        in_flight: &[4],
        connections: 1,
        milonga: Alone("read --size 100 --streams 1 --in-order"),
        against: &[Fio((1 << 20) / 100, "--rw=read --bs=1M --size=256M")],
    },
    PeerRow {
        name: "rebuild",
        work: "Entries of 4 KiB that an idle cluster copies to a spare, against writes of 256 KiB",
        criterion: Criterion::OpsPerS,
        in_flight: &[1024],
        connections: 1,
        milonga: Once("failover --fault kill --role tail --idle --data {data}"),
        against: &[Fio(64, LARGE_WRITES)],
    },
    PeerRow {
        name: "tokens",
        work: "Tokens, against INCR",
        criterion: Criterion::OpsPerS,
        in_flight: &[2048],
        connections: 32,
        milonga: Bench(32, "sequencer"),
        against: &[Redis],
    },
    PeerRow {
        name: "zk-tx",
        work: "Transactions of three reads and three writes, against setData",
        criterion: Criterion::OpsPerS,
        in_flight: &[256],
        connections: 8,
        milonga: Bench(1, "tx"),
        against: &[ZooKeeper(SetData(100))],
    },
    PeerRow {
        name: "zk-read",
        work: "Linearizable reads of a view that share tail checks, against a sync for each getData",
        criterion: Criterion::OpsPerS,
        in_flight: &[256],
        connections: 8,
        milonga: Bench(1, "register --read-share 1"),
        against: &[ZooKeeper(SyncAndGetData)],
    },
    PeerRow {
        in_flight: &[256, 1024, 4096],
        ..gateway("zk-set-100", "setData of 100 B", &[ZooKeeper(SetData(100))])
    },
    gateway("zk-set-4k", "setData of 4 KiB", &[ZooKeeper(SetData(4096))]),
    gateway("zk-get", "getData of 100 B", &[ZooKeeper(GetData)]),
    PeerRow {
        criterion: Criterion::P50Us,
        in_flight: &[1],
        connections: 1,
        ..gateway(
            "zk-set-one",
            "One setData of 100 B at a time; Milonga's drives have been written before",
            &[ZooKeeper(SetData(100))],
        )
    },
    PeerRow {
        criterion: Criterion::MemoryBytes,
        in_flight: &[1],
        ..gateway("zk-memory", "A server's memory, full of znodes of 100 B", &[ZooKeeper(Fill)])
    },
];

/// A row in which Milonga appends in another way, and Valkey as fast as it can.
const fn against_valkey(name: &'static str, work: &'static str, milonga: Contender) -> PeerRow {
    let (criterion, against) = (Criterion::OpsPerS, &[Valkey(Append(100))]);
    PeerRow { name, work, criterion, in_flight: MANY, connections: 4, milonga, against }
}

/// A row in which a gateway gets the very calls that ZooKeeper does.
const fn gateway(name: &'static str, work: &'static str, against: &'static [Contender]) -> PeerRow {
    let &[ZooKeeper(call)] = against else { panic!("a gateway stands against ZooKeeper") };
    let (criterion, milonga) = (Criterion::OpsPerS, Gateway(call));
    PeerRow { name, work, criterion, in_flight: &[256], connections: 8, milonga, against }
}
