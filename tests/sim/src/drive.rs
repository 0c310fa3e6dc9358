//! A drive that does all that a real one may do, when a seed says so.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use milonga_server::reactor::{BLOCK, Buffer, DriveIo, Medium, Transfer};

use crate::media::{Media, SECTOR, Write};

/// Linux's `EINTR`, `EAGAIN` and `ENOMEM`.
const TRANSIENT_ERRORS: [i32; 3] = [4, 11, 12];

/// A sparse, deterministic drive. Its clones are handles to the same drive.
///
/// # Fault model
///
/// - A blocking write goes to a volatile cache, and is durable after the next flush.
/// - An asynchronous write is durable once it completes. As with FUA, it flushes nothing else.
/// - I/Os complete in any order. A read may or may not see a write that is in flight.
/// - At a power cut, each 512-byte sector of each unflushed or in-flight write lands, does not
///   land, or becomes garbage, whatever the others do. No other sector changes.
/// - When the process dies, each write in flight reaches the cache wholly or not at all. So the
///   next process can read what a later power cut takes away.
/// - Any attempt at a read or write can be put off with a transient error, or stop at any sector.
///   The [`Transfer`] that real drives use then submits the rest.
/// - A write that fails is torn as by a power cut. A flush that fails makes nothing durable.
/// - A block can become unreadable until it is next written, and bytes can change unannounced.
///
/// # Panics
/// On an I/O that is unaligned, which O_DIRECT would refuse, or a write past the end.
#[derive(Clone)]
pub struct SimDrive(Arc<Mutex<State>>);

/// What a drive has been asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Reads.
    pub reads: u64,
    /// Their bytes.
    pub bytes_read: u64,
    /// Writes.
    pub writes: u64,
    /// Their bytes.
    pub bytes_written: u64,
    /// Flushes.
    pub flushes: u64,
    /// Attempts at reads and writes that it put off or cut short.
    pub interruptions: u64,
}

/// An I/O that has begun. Give it to [`SimDrive::complete`].
#[derive(Debug)]
pub struct InFlight {
    ticket: u64,
    io: DriveIo,
}

impl InFlight {
    /// What was asked.
    pub fn io(&self) -> &DriveIo {
        &self.io
    }
}

#[derive(Clone)]
struct State {
    size: u64,
    thin: bool,
    rng: Rng,
    /// Apart from `rng`, so that interruptions change nothing else in a seed's run.
    interrupter: Rng,
    media: Media,
    /// By ticket, with the bytes of those that write.
    in_flight: BTreeMap<u64, Option<Write>>,
    next_ticket: u64,
    powered: bool,
    faults: Faults,
    counters: Counters,
}

#[derive(Clone, Default)]
struct Faults {
    failed_write: Fuse,
    failed_rest: Fuse,
    failed_flush: Fuse,
    power_cut: Fuse,
    unreadable: BTreeSet<u64>,
    lies_about_flush: bool,
}

/// Blows once, after a number of operations.
#[derive(Clone, Copy, Default)]
struct Fuse(Option<u64>);

impl Fuse {
    fn blows(&mut self) -> bool {
        let blows = self.0 == Some(0);
        self.0 = self.0.and_then(|left| left.checked_sub(1));
        blows
    }
}

impl SimDrive {
    /// Whether these are handles of one drive.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A drive of `size` zero bytes, which takes memory only for the blocks that are written.
    pub fn new(size: u64, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            size,
            thin: false,
            rng: Rng::with_seed(seed),
            interrupter: Rng::with_seed(!seed),
            media: Media::default(),
            in_flight: BTreeMap::new(),
            next_ticket: 0,
            powered: true,
            faults: Faults::default(),
            counters: Counters::default(),
        })))
    }

    /// A drive that durably holds these bytes, and is of their size.
    pub fn of_image(image: &[u8]) -> Self {
        let drive = Self::new(image.len() as u64, 0);
        drive.write(0, &Buffer::copy_of(image)).and(drive.flush()).expect("it has no faults yet");
        drive
    }

    /// Another drive in the very same state, writes in flight included, with luck of its own.
    pub fn deep_copy(&self, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State { rng: Rng::with_seed(seed), ..self.state().clone() })))
    }

    /// Starts an I/O.
    pub fn begin(&self, io: DriveIo) -> InFlight {
        let mut state = self.state();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.admit(io.position, io.buffer.len(), io.write);
        state.in_flight.insert(ticket, io.write.then(|| Write::new(io.position, &io.buffer)));
        InFlight { ticket, io }
    }

    /// Ends an I/O. One that began before a power cut or a kill fails, and does nothing more.
    pub fn complete(&self, InFlight { ticket, mut io }: InFlight) -> (DriveIo, io::Result<()>) {
        let mut state = self.state();
        let result = match state.in_flight.remove(&ticket) {
            None => Err(io::Error::other("the I/O was cut off")),
            Some(None) => state.read(io.position, &mut io.buffer),
            Some(Some(_)) => state.write(io.position, &io.buffer, true),
        };
        (io, result)
    }

    /// Cuts the power, and brings it back.
    pub fn power_cut(&self) {
        let mut state = self.state();
        state.lose_power();
        state.faults.power_cut = Fuse(None);
        state.powered = true;
    }

    /// Cuts the power during the blocking operation that follows `operations` more. From then on
    /// everything fails, until [`SimDrive::power_cut`] brings the power back.
    pub fn cut_power_after(&self, operations: u64) {
        self.state().faults.power_cut = Fuse(Some(operations));
    }

    /// False once the cut that [`SimDrive::cut_power_after`] planned has come.
    pub fn has_power(&self) -> bool {
        self.state().powered
    }

    /// The process that had it open has died.
    pub fn kill(&self) {
        let state = &mut *self.state();
        for write in std::mem::take(&mut state.in_flight).into_values().flatten() {
            if state.rng.bool() {
                state.media.write_to_cache(write);
            }
        }
    }

    /// Lets no sector of the writes in flight land, which a power cut does only by chance.
    pub fn lose_writes_in_flight(&self) {
        self.state().in_flight.clear();
    }

    /// Fails one write, after `writes` more have ended.
    pub fn fail_write_after(&self, writes: u64) {
        self.state().faults.failed_write = Fuse(Some(writes));
    }

    /// Makes one write stop before its last block and fails its rest, after `writes` more have
    /// ended.
    pub fn fail_rest_of_write_after(&self, writes: u64) {
        self.state().faults.failed_rest = Fuse(Some(writes));
    }

    /// Fails one flush, after `flushes` more.
    pub fn fail_flush_after(&self, flushes: u64) {
        self.state().faults.failed_flush = Fuse(Some(flushes));
    }

    /// Fails every read of the blocks that hold `bytes`, until they are written again.
    pub fn make_unreadable(&self, bytes: Range<u64>) {
        self.state().faults.unreadable.extend(blocks(bytes));
    }

    /// Inverts durable bytes.
    pub fn flip(&self, bytes: Range<u64>) {
        let mut state = self.state();
        bytes.for_each(|position| state.media.invert(position));
    }

    /// Inverts a byte of some block that was written, and says which. None if the drive is blank.
    pub fn flip_somewhere(&self) -> Option<u64> {
        let state = &mut *self.state();
        let position = state.rng.choice(state.media.written())? + state.rng.u64(..BLOCK as u64);
        state.media.invert(position);
        Some(position)
    }

    /// Makes it all zeros.
    pub fn wipe(&self) {
        let mut state = self.state();
        state.media = Media::default();
        state.in_flight.clear();
        state.faults.unreadable.clear();
    }

    /// Changes its size, as if it were copied to another device.
    pub fn resize(&self, size: u64) {
        self.state().size = size;
    }

    /// Whether it says that it is a preallocated file. At first it is a raw device.
    pub fn set_thin(&self, thin: bool) {
        self.state().thin = thin;
    }

    /// A deliberate bug, outside the fault model, with which a checker can be shown to fail:
    /// flushes and durable writes succeed, but leave their data in the volatile cache.
    pub fn lies_about_flush(&self, lies: bool) {
        self.state().faults.lies_about_flush = lies;
    }

    /// What it has been asked so far.
    pub fn counters(&self) -> Counters {
        self.state().counters
    }

    /// The positions of the durable blocks that hold anything but zeros.
    pub fn written_blocks(&self) -> Vec<u64> {
        self.state().media.written()
    }

    /// The block at `position`, as a read would find it. This counts as no I/O, and cannot fail.
    pub fn peek(&self, position: u64) -> [u8; BLOCK] {
        let mut block = [0; BLOCK];
        self.state().media.read(position, &mut block);
        block
    }

    fn state(&self) -> MutexGuard<'_, State> {
        // A panic in one simulated process should not hide behind another in the next.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn blocking(&self, operation: impl FnOnce(&mut State) -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state();
        let result = operation(&mut state);
        if state.faults.power_cut.blows() {
            state.lose_power();
        }
        state.check_power().and(result)
    }
}

impl Medium for SimDrive {
    fn size(&self) -> u64 {
        self.state().size
    }

    fn is_thin(&self) -> bool {
        self.state().thin
    }

    fn read(&self, position: u64, buffer: &mut Buffer) -> io::Result<()> {
        self.blocking(|state| {
            state.admit(position, buffer.len(), false);
            state.read(position, buffer)
        })
    }

    fn write(&self, position: u64, buffer: &Buffer) -> io::Result<()> {
        self.blocking(|state| {
            state.admit(position, buffer.len(), true);
            state.write(position, buffer, false)
        })
    }

    fn flush(&self) -> io::Result<()> {
        self.blocking(|state| {
            state.counters.flushes += 1;
            if state.faults.failed_flush.blows() {
                return Err(io::Error::other("the flush failed"));
            }
            // A cut that is planned for this operation comes before the flush has done its work.
            if !state.faults.lies_about_flush && state.faults.power_cut.0 != Some(0) {
                state.media.flush();
            }
            Ok(())
        })
    }
}

impl State {
    fn admit(&mut self, position: u64, len: usize, write: bool) {
        assert!(position.is_multiple_of(BLOCK as u64), "an I/O at {position} is unaligned");
        if write {
            assert!(position + len as u64 <= self.size, "a write at {position} is past the end");
            self.counters.writes += 1;
            self.counters.bytes_written += len as u64;
        } else {
            self.counters.reads += 1;
            self.counters.bytes_read += len as u64;
        }
    }

    fn read(&mut self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.check_power()?;
        let end = position + bytes.len() as u64;
        if end > self.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if self.faults.unreadable.range(blocks(position..end)).next().is_some() {
            return Err(io::Error::other("a block is unreadable"));
        }
        Transfer::run(bytes.len(), drop, |done| {
            let moved = self.attempt(bytes.len() - done)?;
            self.media.read(position + done as u64, &mut bytes[done..][..moved]);
            Ok(moved)
        })?;
        for write in self.in_flight.values().flatten() {
            if self.rng.bool() {
                write.overlay(position, bytes);
            }
        }
        Ok(())
    }

    fn write(&mut self, position: u64, bytes: &[u8], durably: bool) -> io::Result<()> {
        self.check_power()?;
        let (failed, short) = (self.faults.failed_write.blows(), self.faults.failed_rest.blows());
        if failed {
            self.media.tear(Write::new(position, bytes), &mut self.rng);
            return Err(io::Error::other("the write failed"));
        }
        let len = if short { self.rng.usize(..bytes.len() / BLOCK) * BLOCK } else { bytes.len() };
        let healed = blocks(position..position + len as u64);
        self.faults.unreadable.retain(|block| !healed.contains(block));
        let mut landed = vec![0; len];
        let result = Transfer::run(bytes.len(), drop, |done| {
            if short && done == len {
                return Err(io::ErrorKind::StorageFull.into());
            }
            let moved = self.attempt(len - done)?;
            landed[done..][..moved].copy_from_slice(&bytes[done..][..moved]);
            Ok(moved)
        });
        let write = Write::new(position, &landed);
        if durably && !self.faults.lies_about_flush {
            self.media.write_through(write);
        } else {
            self.media.write_to_cache(write);
        }
        result
    }

    /// How many of `len` bytes one attempt moves.
    fn attempt(&mut self, len: usize) -> io::Result<usize> {
        let rng = &mut self.interrupter;
        let outcome = match rng.u8(..16) {
            0 => Err(io::Error::from_raw_os_error(TRANSIENT_ERRORS[rng.usize(..3)])),
            1 if len > SECTOR => Ok(rng.usize(1..len / SECTOR) * SECTOR),
            _ => return Ok(len),
        };
        self.counters.interruptions += 1;
        outcome
    }

    fn lose_power(&mut self) {
        for write in std::mem::take(&mut self.in_flight).into_values().flatten() {
            self.media.write_to_cache(write);
        }
        self.media.lose_power(&mut self.rng);
        self.powered = false;
    }

    fn check_power(&self) -> io::Result<()> {
        if self.powered { Ok(()) } else { Err(io::Error::other("the power is off")) }
    }
}

/// The numbers of the blocks that hold `bytes`.
fn blocks(bytes: Range<u64>) -> Range<u64> {
    bytes.start / BLOCK as u64..bytes.end.div_ceil(BLOCK as u64)
}
