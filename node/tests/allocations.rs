//! What a real node asks of the heap. Each test has the process to itself, so that the count is its own.

use std::alloc::{GlobalAlloc, Layout as HeapLayout, System};
use std::io::{Read, Write as _};
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use bytes::BytesMut;
use milonga_node::{FormatOptions, StorageNode, format};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::*;
use milonga_server::reactor::{Reactor, Threads};
use milonga_server::shell::{ServerIdentity, ServerListener};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
static IN_HUGE_PAGES: AtomicUsize = AtomicUsize::new(0);

/// Allocates from [`HEAP`], and counts the bytes that are held in huge pages. Those are the buffers
/// of large writes, and a node's pool gains one whenever more writes overlap than ever before.
struct HugePages;

impl HugePages {
    fn bytes_of(layout: HeapLayout) -> usize {
        if layout.align() >= 2 << 20 { layout.size() } else { 0 }
    }
}

#[expect(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: `HEAP` does all the work.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: HeapLayout) -> *mut u8 {
        IN_HUGE_PAGES.fetch_add(Self::bytes_of(layout), Ordering::SeqCst);
        // SAFETY: the caller's promises are passed on.
        unsafe { HEAP.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: HeapLayout) {
        IN_HUGE_PAGES.fetch_sub(Self::bytes_of(layout), Ordering::SeqCst);
        // SAFETY: likewise.
        unsafe { HEAP.dealloc(pointer, layout) }
    }
}

const CLUSTER: ClusterId = ClusterId::from_bytes([1; 16]);
const EPOCH: Epoch = Epoch(1);
const ENTRIES: u64 = 20_000;
const STREAMS: u64 = 4000;
/// Entries in a part or a page, when there are several.
const PART: usize = 500;
const IN_FLIGHT: usize = 100;

/// Makes the calls, none of which may be refused, and counts the process's allocations meanwhile.
fn allocations(socket: &mut TcpStream, unit: UnitId, ops: impl Iterator<Item = UnitOp>) -> usize {
    let requests = Vec::from_iter(ops.map(|op| Request::Unit { unit, epoch: EPOCH, op }));
    let (mut output, mut input) = (Vec::with_capacity(8 << 20), BytesMut::with_capacity(8 << 20));
    let (region, mut chunk) = (Region::new(HEAP), [0; 16 << 10]);
    for batch in requests.chunks(IN_FLIGHT) {
        output.clear();
        batch.iter().for_each(|request| frame::encode(0, request, &mut output));
        socket.write_all(&output).unwrap();
        let mut owed = batch.len();
        while owed > 0 {
            match frame::decode(&mut input).unwrap() {
                Some((_, Reply::Done | Reply::Held(_) | Reply::Entry(_))) => owed -= 1,
                Some((_, Reply::Page(page))) => {
                    assert_eq!(page.batch.stretches().map(|it| it.count()).sum::<usize>(), PART);
                    owed -= 1;
                }
                Some((_, other)) => panic!("{other:?}"),
                None => match socket.read(&mut chunk).unwrap() {
                    0 => panic!("the node hung up"),
                    count => input.extend_from_slice(&chunk[..count]),
                },
            }
        }
    }
    region.change().allocations + region.change().reallocations
}

/// Runs a test beside a node that may cache this many bytes of indexes, and gives what it gives.
fn beside_a_node<T>(index_cache: usize, test: impl FnOnce(&mut TcpStream, UnitId) -> T) -> T {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let paths = [folder.path().join("drive")];
    let options = FormatOptions {
        cluster: CLUSTER,
        size: Some(192 << 20),
        shards: 1,
        force: false,
        allow_volatile: false,
    };
    let unit = format(&paths[0], &options).unwrap().id;
    let node =
        StorageNode::open(ServerIdentity::new(CLUSTER), &paths, 1, index_cache, Default::default())
            .unwrap();
    let threads = Threads { count: NonZeroUsize::MIN, cpus: Vec::new() };
    let reactor = Reactor::bind("127.0.0.1:0", threads).unwrap();
    let (address, stopper) = (reactor.address().unwrap(), reactor.stopper());
    let serving = thread::spawn(move || node.serve(ServerListener::new(reactor, None)));

    let socket = &mut TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.write_all(&Greeting::new(ConnectionRole::Control, Some(CLUSTER)).encode()).unwrap();
    socket.read_exact(&mut [0; Greeting::LEN]).unwrap();
    let layout = Layout::of_one(CLUSTER, unit, address.into());
    allocations(socket, unit, [UnitOp::Install(Arc::new(layout))].into_iter());

    let result = test(socket, unit);
    stopper.stop();
    serving.join().unwrap().unwrap();
    result
}

/// Every other one is on a stream.
fn entry(offset: Offset, len: usize) -> Entry {
    let streams = [StreamId::named((offset.0 % STREAMS).to_string())];
    let streams = &streams[..offset.0 as usize % 2];
    Entry::data(offset, EPOCH, Timestamp(1), streams, vec![1; len].into())
}

/// Writes some offsets in parts, and scans those. Gives the allocations of each.
fn write_and_scan(socket: &mut TcpStream, unit: UnitId, offsets: Range<u64>) -> [usize; 2] {
    let firsts = offsets.step_by(PART).map(Offset);
    let write = |first: Offset| {
        let mut batch = BatchBuilder::default();
        (0..PART).map(|nth| first.plus(nth)).for_each(|at| batch.push_entry(at, &entry(at, 100)));
        UnitOp::Write(Write::new(WriteMode::Propose, batch.finish()))
    };
    let parts = allocations(socket, unit, firsts.clone().map(write));
    let scans = firsts.map(|first| UnitOp::Scan(Scan::new(first..first.plus(PART), 1 << 20)));
    [parts, allocations(socket, unit, scans)]
}

#[test]
fn its_memory_does_not_grow_with_what_it_stores() {
    const ROUNDS: usize = 24;
    let held = beside_a_node(1 << 20, |socket, unit| {
        Vec::from_iter((0..ROUNDS as u64).map(|round| {
            // One at a time, or the connection's buffers would grow with the replies that pile up.
            for first in (round * ENTRIES..(round + 1) * ENTRIES).step_by(PART) {
                write_and_scan(socket, unit, first..first + PART as u64);
            }
            let (buffers, stats) = (IN_HUGE_PAGES.load(Ordering::SeqCst), HEAP.stats());
            assert!(buffers <= 12 << 20, "{buffers} bytes are more than the pool may keep");
            stats.bytes_allocated - stats.bytes_deallocated - buffers
        }))
    });
    // An open segment's index comes and goes, so each third counts by its least.
    let [_, middle, last] =
        [0, 1, 2].map(|it| *held.chunks(ROUNDS / 3).nth(it).unwrap().iter().min().unwrap());
    let entries = ENTRIES as usize * ROUNDS / 3;
    assert!(last < middle + 4 * entries, "an index has over 20 bytes an entry: {held:?}");
}

#[test]
fn writes_and_reads_allocate_for_batches_and_segments_and_not_for_entries() {
    let (writes, reads, [parts, scans]) = beside_a_node(16 << 20, |socket, unit| {
        let offsets = (0..ENTRIES).map(Offset);
        let write = |offset| UnitOp::write(offset, WriteMode::Propose, &entry(offset, 500));
        let writes = allocations(socket, unit, offsets.clone().map(write));
        let reads = offsets.map(|offset| UnitOp::Read { offset, wait: Wait::NONE });
        let reads = allocations(socket, unit, reads);
        (writes, reads, write_and_scan(socket, unit, ENTRIES..2 * ENTRIES))
    });
    println!("{writes} allocations for {ENTRIES} writes, and {reads} for as many reads");
    println!("{parts} for as many in parts of {PART}, and {scans} for scans of those");
    let entries = ENTRIES as usize;
    assert!(parts.max(scans) < entries / 10);
    // A write of one entry is a batch, and has a table. Half of the reads give an entry with a
    // list of streams, which each end allocates.
    assert!(writes < 2 * entries && reads < entries + entries / 10);
}
