//! A disk's rates and latencies, through the loop that a node uses and with the I/O that it does.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use milonga_local::Doing;
use milonga_server::reactor::{
    BLOCK, Buffer, ConnectionId, DriveIo, Drives, Flow, Service, ServiceHost, Stopper,
};
use nix::sys::statvfs::statvfs;

use crate::loopback::one_loop;
use crate::profile::DriveProfile;
use crate::{Latency, Result};

/// As much as `bench append` keeps writing over.
const FILE_BYTES: u64 = 256 << 20;
/// A buffer of this size is one huge page, as a node's are.
const HUGE_PAGE: usize = 2 << 20;

/// How many measurements' time of writing comes before that of the bandwidth.
const BURST: u32 = 3;

/// Writes go round the file in order, and reads are at random.
#[derive(Clone, Copy)]
struct Pattern {
    write: bool,
    bytes: usize,
    in_flight: usize,
}

const LARGE_WRITES: Pattern = Pattern { write: true, bytes: 512 << 10, in_flight: 8 };
/// The frame of one entry of 4 KiB.
const ONE_WRITE: Pattern = Pattern { write: true, bytes: 2 * BLOCK, in_flight: 1 };
const LARGE_READS: Pattern = Pattern { write: false, ..LARGE_WRITES };
const SMALL_READS: Pattern = Pattern { write: false, bytes: BLOCK, in_flight: 128 };
const ONE_READ: Pattern = Pattern { in_flight: 1, ..SMALL_READS };

pub(super) fn measure(directory: &Path, each: Duration) -> Result<DriveProfile> {
    let path = directory.join("probe.drive");
    let measured = measure_file(&path, each).doing_to("measure", &path)?;
    fs::remove_file(&path).doing_to("remove", &path)?;
    Ok(measured)
}

fn measure_file(path: &Path, each: Duration) -> io::Result<DriveProfile> {
    File::create_new(path)?;
    let mut file =
        milonga_server::reactor::Drive::open(path, Duration::ZERO).map_err(io::Error::other)?;
    file.allocate(FILE_BYTES)?;
    let drives = Drives::default();
    let _open = drives.add(file);
    // A block's first write costs more than later ones, and until then reading it reaches no disk.
    run_io(&drives, LARGE_WRITES, Duration::ZERO, FILE_BYTES / LARGE_WRITES.bytes as u64)?;

    let run = |pattern| run_io(&drives, pattern, each, 1);
    let (one_write, disk) = (run(ONE_WRITE)?.1, statvfs(path)?);
    // A disk that has rested allows a burst, which says nothing of what it keeps up.
    let sustained = |pattern| {
        run_io(&drives, pattern, each * BURST, 1)?;
        run_io(&drives, pattern, each * 2, 1).map(|(rate, _)| rate * pattern.bytes as f64)
    };
    Ok(DriveProfile {
        capacity: disk.blocks() as f64 * disk.fragment_size() as f64,
        endurance: None,
        write_bandwidth: sustained(LARGE_WRITES)?,
        read_bandwidth: run(LARGE_READS)?.0 * LARGE_READS.bytes as f64,
        read_iops: run(SMALL_READS)?.0,
        write_latency: one_write.quantile(0.5).as_secs_f64(),
        write_latency_p99: Some(one_write.quantile(0.99).as_secs_f64()),
        read_latency: run(ONE_READ)?.1.quantile(0.5).as_secs_f64(),
    })
}

/// Does at least `least` I/Os for at least `time`, and gives their rate and their latency.
fn run_io(
    drives: &Drives,
    pattern: Pattern,
    time: Duration,
    least: u64,
) -> io::Result<(f64, Latency)> {
    let (reactor, start, mut latency) = (one_loop()?, Instant::now(), Ok(Latency::default()));
    let load = IoLoad {
        pattern,
        until: start + time,
        least,
        submitted: 0,
        began: Vec::new(),
        in_flight: 0,
        latency: &mut latency,
        stopper: reactor.stopper(),
    };
    reactor.run(drives, vec![load]).map_err(io::Error::other)?;
    latency.map(|latency| (latency.count() as f64 / start.elapsed().as_secs_f64(), latency))
}

struct IoLoad<'a> {
    pattern: Pattern,
    until: Instant,
    least: u64,
    submitted: u64,
    /// For each tag, when its I/O began.
    began: Vec<Instant>,
    in_flight: usize,
    latency: &'a mut io::Result<Latency>,
    stopper: Stopper,
}

impl IoLoad<'_> {
    fn submit(&mut self, host: &mut impl ServiceHost<()>, buffer: Buffer, tag: usize) {
        let Pattern { write, bytes, .. } = self.pattern;
        let places = FILE_BYTES / bytes as u64;
        let place = if write { self.submitted % places } else { fastrand::u64(..places) };
        (self.submitted, self.in_flight) = (self.submitted + 1, self.in_flight + 1);
        self.began[tag] = host.now();
        host.submit(DriveIo {
            drive: 0,
            position: place * bytes as u64,
            write,
            buffer,
            tag: tag as u64,
        });
    }
}

impl Service for IoLoad<'_> {
    type Message = ();

    fn turn(&mut self, host: &mut impl ServiceHost<()>) -> Option<Instant> {
        let Pattern { bytes, in_flight, .. } = self.pattern;
        for tag in self.began.len()..in_flight {
            let mut buffer = Buffer::zeroed(if bytes > 2 * BLOCK { HUGE_PAGE } else { bytes });
            buffer.resize(bytes);
            // Some drives compress.
            fastrand::fill(&mut buffer);
            self.began.push(host.now());
            self.submit(host, buffer, tag);
        }
        None
    }

    fn completed(&mut self, host: &mut impl ServiceHost<()>, io: DriveIo, result: io::Result<()>) {
        self.in_flight -= 1;
        match (result, &mut *self.latency) {
            (Ok(()), Ok(latency)) => latency.record(host.now() - self.began[io.tag as usize]),
            (Ok(()), Err(_)) => {}
            (Err(error), result) => *result = Err(error),
        }
        if self.latency.is_ok() && (host.now() < self.until || self.submitted < self.least) {
            self.submit(host, io.buffer, io.tag as usize);
        } else {
            self.stopper.stop();
        }
    }

    fn stop(&mut self) -> bool {
        self.in_flight == 0
    }

    fn received(
        &mut self,
        _: &mut impl ServiceHost<()>,
        _: ConnectionId,
        _: &mut BytesMut,
    ) -> Flow {
        Flow::Close
    }

    fn opened(&mut self, _: &mut impl ServiceHost<()>, _: ConnectionId) {}

    fn sent(&mut self, _: &mut impl ServiceHost<()>, _: ConnectionId) {}

    fn closed(&mut self, _: ConnectionId) {}

    fn message(&mut self, _: &mut impl ServiceHost<()>, (): ()) {}
}
