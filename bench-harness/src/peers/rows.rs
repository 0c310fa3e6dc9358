//! What is compared. A row is data, so a new comparison is one more entry in [`ROWS`].

use serde::Serialize;

use self::Contender::{Bench, Etcd, Fio, Gateway, Nats, Redis, Valkey, ZooKeeper};
use self::PeerCall::{Append, Fill, GetData, SetData, SyncAndGetData, Transact};

/// One piece of work, and those who are given it.
#[derive(Debug)]
pub(super) struct PeerRow {
    /// What chooses it on the command line.
    pub(super) name: &'static str,
    /// The work, in a few words.
    pub(super) work: &'static str,
    pub(super) criterion: Criterion,
    /// The calls that each side has in flight, over all its connections.
    pub(super) in_flight: usize,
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
    /// What one server holds.
    MemoryBytes,
}

/// One side of a row. In its arguments, `{data}` stands for the bytes of the working set.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "peers"), expect(dead_code, reason = "only clients make the calls"))]
pub(super) enum Contender {
    /// `milonga bench`, with this many clients.
    Bench(usize, &'static str),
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

/// Every row, in the order in which they run. ZooKeeper's are last, since its servers are kept.
pub(super) const ROWS: &[PeerRow] = &[
    PeerRow {
        name: "append-100",
        work: "Appends of 100 B",
        criterion: Criterion::OpsPerS,
        in_flight: 1024,
        connections: 4,
        milonga: Bench(1, "append --size 100"),
        against: &[Valkey(Append(100)), Nats(Append(100)), Etcd(Append(100))],
    },
    PeerRow {
        name: "append-4k",
        work: "Appends of 4 KiB",
        criterion: Criterion::OpsPerS,
        in_flight: 1024,
        connections: 4,
        milonga: Bench(1, "append --size 4KiB"),
        against: &[Valkey(Append(4096)), Nats(Append(4096)), Etcd(Append(4096))],
    },
    PeerRow {
        name: "append-one",
        work: "One append of 100 B at a time",
        criterion: Criterion::P50Us,
        in_flight: 1,
        connections: 1,
        milonga: Bench(1, "append --size 100"),
        against: &[Valkey(Append(100)), Nats(Append(100)), Etcd(Append(100))],
    },
    PeerRow {
        name: "tx",
        work: "Transactions of three reads and three writes; Milonga reads its client's own view",
        criterion: Criterion::OpsPerS,
        in_flight: 1024,
        connections: 4,
        milonga: Bench(1, "tx"),
        against: &[Valkey(Transact), Etcd(Transact)],
    },
    // In the next two, both sides write over blocks that were written before: `--steady` goes round
    // a quarter of each drive.
    PeerRow {
        name: "disk-append",
        work: "Appends of 4 KiB, against writes of 256 KiB that hold two copies of 32",
        criterion: Criterion::OpsPerS,
        in_flight: 512,
        connections: 1,
        milonga: Bench(1, "append --size 4KiB --steady --drive-size 1GiB"),
        against: &[Fio(32, "--rw=write --bs=256k --sync=dsync --size=256M")],
    },
    PeerRow {
        name: "disk-append-one",
        work: "One append of 4 KiB at a time, against one durable write and one round trip",
        criterion: Criterion::P50Us,
        in_flight: 1,
        connections: 1,
        milonga: Bench(1, "append --size 4KiB --steady --drive-size 128MiB"),
        against: &[
            Fio(1, "--rw=write --bs=4k --sync=dsync --size=32M"),
            Bench(1, "sequencer --echo"),
        ],
    },
    PeerRow {
        name: "disk-read",
        work: "Random reads of 4 KiB",
        criterion: Criterion::OpsPerS,
        in_flight: 512,
        connections: 1,
        milonga: Bench(1, "read --size 4KiB --data {data}"),
        against: &[Fio(1, "--rw=randread --bs=4k --norandommap --randrepeat=0 --size={data}")],
    },
    PeerRow {
        name: "tokens",
        work: "Tokens, against INCR",
        criterion: Criterion::OpsPerS,
        in_flight: 2048,
        connections: 32,
        milonga: Bench(32, "sequencer"),
        against: &[Redis],
    },
    PeerRow {
        name: "zk-tx",
        work: "Transactions of three reads and three writes, against setData",
        criterion: Criterion::OpsPerS,
        in_flight: 256,
        connections: 8,
        milonga: Bench(1, "tx"),
        against: &[ZooKeeper(SetData(100))],
    },
    PeerRow {
        name: "zk-read",
        work: "Linearizable reads of a view that share tail checks, against a sync for each getData",
        criterion: Criterion::OpsPerS,
        in_flight: 256,
        connections: 8,
        milonga: Bench(1, "register --read-share 1"),
        against: &[ZooKeeper(SyncAndGetData)],
    },
    gateway("zk-set-100", "setData of 100 B", &[ZooKeeper(SetData(100))]),
    gateway("zk-set-4k", "setData of 4 KiB", &[ZooKeeper(SetData(4096))]),
    gateway("zk-get", "getData of 100 B", &[ZooKeeper(GetData)]),
    PeerRow {
        criterion: Criterion::P50Us,
        in_flight: 1,
        connections: 1,
        ..gateway("zk-set-one", "One setData of 100 B at a time", &[ZooKeeper(SetData(100))])
    },
    PeerRow {
        criterion: Criterion::MemoryBytes,
        in_flight: 1,
        ..gateway("zk-memory", "A server's memory, full of znodes of 100 B", &[ZooKeeper(Fill)])
    },
];

/// A row in which a gateway gets the very calls that ZooKeeper does.
const fn gateway(name: &'static str, work: &'static str, against: &'static [Contender]) -> PeerRow {
    let &[ZooKeeper(call)] = against else { panic!("a gateway stands against ZooKeeper") };
    let (criterion, milonga) = (Criterion::OpsPerS, Gateway(call));
    PeerRow { name, work, criterion, in_flight: 256, connections: 8, milonga, against }
}
