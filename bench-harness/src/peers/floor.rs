//! The least that two durable copies of a log can cost on this machine.
//!
//! A writer copies and checksums each entry into a batch, and sends the batch over loopback to two
//! mirrors at once. Each verifies every entry, writes the batch durably over blocks that were
//! written before, and answers. There is no sequencer, index or recovery.
//!
//! A mirror has a connection and a blocking thread for each batch in flight. So it receives
//! straight into the memory that it writes from, where the servers' loop would make a copy.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Instant;
use std::{panic, thread};

use milonga_server::reactor::{BLOCK, Buffer};
use nix::fcntl::OFlag;

use super::report::RunFigures;
use crate::arithmetic::ratio;
use crate::load::CpuCounters;
use crate::meter::HostTime;
use crate::report::MAX_STEAL;
use crate::{Latency, Timing};

const BATCHES_IN_FLIGHT: usize = 8;
const MAX_BATCH: usize = 256;
const ENTRY: usize = 4096;
const CHECKSUM: usize = size_of::<u32>();
/// As much as `bench append` keeps writing over.
const FILE_BYTES: usize = 256 << 20;
/// A buffer of this size is one huge page, as a node's are.
const HUGE_PAGE: usize = 2 << 20;

/// Keeps about `in_flight` entries of 4 KiB on their way to two files in `directory`.
pub(super) fn measure(
    directory: &Path,
    in_flight: usize,
    timing: Timing,
) -> io::Result<RunFigures> {
    let entries = in_flight.div_ceil(BATCHES_IN_FLIGHT).min(MAX_BATCH);
    let files = [written_file(&directory.join("head"))?, written_file(&directory.join("tail"))?];
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    thread::scope(|scope| {
        let (mut lanes, mut mirrors) = (Vec::new(), Vec::new());
        for lane in 0..BATCHES_IN_FLIGHT {
            let mut sockets = Vec::new();
            for file in &files {
                let near = TcpStream::connect(listener.local_addr()?)?;
                let (far, _) = listener.accept()?;
                near.set_nodelay(true).and(far.set_nodelay(true))?;
                let serve = move || mirror(far, file, lane, Batch::new(entries));
                mirrors.push(thread::Builder::new().spawn_scoped(scope, serve)?);
                sockets.push(near);
            }
            lanes.push(sockets);
        }
        let figures = write(&lanes, Batch::new(entries), timing);
        drop(lanes);
        // If a mirror failed, the writer saw only a closed connection.
        for mirror in mirrors {
            mirror.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
        }
        figures
    })
}

fn written_file(path: &Path) -> io::Result<File> {
    let durable = (OFlag::O_DIRECT | OFlag::O_DSYNC).bits();
    let mut file = File::options().write(true).create_new(true).custom_flags(durable).open(path)?;
    let zeros = Buffer::zeroed(HUGE_PAGE);
    (0..FILE_BYTES / HUGE_PAGE).try_for_each(|_| file.write_all(&zeros))?;
    Ok(file)
}

/// Entries, and then a block that has their checksums.
struct Batch {
    entries: usize,
    bytes: Buffer,
}

impl Batch {
    fn new(entries: usize) -> Self {
        let mut bytes = Buffer::zeroed(HUGE_PAGE);
        bytes.resize(entries * ENTRY + BLOCK);
        Self { entries, bytes }
    }

    /// Each entry, with its checksum.
    fn places(&mut self) -> impl Iterator<Item = (&mut [u8], &mut [u8])> {
        let (entries, checksums) = self.bytes.split_at_mut(self.entries * ENTRY);
        entries.chunks_exact_mut(ENTRY).zip(checksums.chunks_exact_mut(CHECKSUM))
    }
}

/// Stores the batches of one lane, until its writer hangs up.
fn mirror(mut socket: TcpStream, file: &File, lane: usize, mut batch: Batch) -> io::Result<()> {
    let length = batch.bytes.len();
    // The lanes take turns, so together they go round the file in order.
    for turn in (lane..).step_by(BATCHES_IN_FLIGHT) {
        if socket.read_exact(&mut batch.bytes).is_err() {
            break;
        }
        if batch.places().any(|(entry, sum)| *sum != crc32fast::hash(entry).to_le_bytes()) {
            return Err(io::Error::other("an entry arrived damaged"));
        }
        file.write_all_at(&batch.bytes, (turn % (FILE_BYTES / length) * length) as u64)?;
        if socket.write_all(&[1]).is_err() {
            break;
        }
    }
    Ok(())
}

fn write(lanes: &[Vec<TcpStream>], mut batch: Batch, timing: Timing) -> io::Result<RunFigures> {
    let (mut payload, entries) = ([0; ENTRY], batch.entries);
    fastrand::fill(&mut payload);
    let (mut turns, mut sent) = (lanes.iter().cycle(), VecDeque::<Instant>::new());
    let mut run_for = |time| {
        let (start, mut latency) = (Instant::now(), Latency::default());
        for sockets in turns.by_ref() {
            if let Some(began) = (sent.len() == lanes.len()).then(|| sent.pop_front()).flatten() {
                sockets.iter().try_for_each(|mut socket| socket.read_exact(&mut [0]))?;
                latency.record(began.elapsed());
            }
            sent.push_back(Instant::now());
            for (entry, sum) in batch.places() {
                fastrand::fill(&mut payload[..8]);
                entry.copy_from_slice(&payload);
                sum.copy_from_slice(&crc32fast::hash(entry).to_le_bytes());
            }
            sockets.iter().try_for_each(|mut socket| socket.write_all(&batch.bytes))?;
            if start.elapsed() >= time {
                break;
            }
        }
        Ok::<_, io::Error>((latency, start.elapsed()))
    };
    run_for(timing.warmup)?;
    let (host, before) = (HostTime::now(), CpuCounters::now());
    let (latency, took) = run_for(timing.duration)?;
    let (cpu, appended) = (CpuCounters::now().since(&before), latency.count() * entries as u64);
    Ok(RunFigures {
        ops_per_s: ratio(appended as f64, took.as_secs_f64()),
        p50_us: Some(latency.seconds(0.5) * 1e6),
        p99_us: Some(latency.seconds(0.99) * 1e6),
        cpu_us_per_op: ratio(cpu.cpu_s * 1e6, appended as f64),
        idle_share: cpu.idle_share(),
        stolen: host.has_lost_over(MAX_STEAL),
        ..RunFigures::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_answers_for_a_batch_only_once_it_is_verified_and_written() {
        let (listener, file) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempfile().unwrap());
        let mut near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut batch = Batch::new(2);
        for (entry, sum) in batch.places() {
            fastrand::fill(entry);
            sum.copy_from_slice(&crc32fast::hash(entry).to_le_bytes());
        }
        thread::scope(|scope| {
            let served = scope.spawn(|| mirror(listener.accept()?.0, &file, 0, Batch::new(2)));
            near.write_all(&batch.bytes).and_then(|()| near.read_exact(&mut [0])).unwrap();
            let mut stored = vec![0; batch.bytes.len()];
            let read = file.read_exact_at(&mut stored, 0);
            let is_stored = read.is_ok() && stored == *batch.bytes;

            batch.bytes[ENTRY] ^= 1;
            near.write_all(&batch.bytes).unwrap();
            near.shutdown(std::net::Shutdown::Write).unwrap();
            assert!(is_stored && served.join().unwrap().is_err());
            assert_eq!(near.read(&mut [0]).unwrap(), 0);
        });
    }
}
