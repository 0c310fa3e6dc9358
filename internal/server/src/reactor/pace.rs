//! Slowing a real drive to the speed of a modelled one, for testbeds.
//!
//! The model is one queue, which reads and writes share. Every I/O is still done, and only its
//! completion is held back, so pacing takes nothing from durability.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::reactor::DriveIo;

/// Slower figures are mistakes, and would overflow a time.
const LEAST_RATE: f64 = 1e-3;
const MOST_LATENCY_S: f64 = 3600.0;

/// The speed of a modelled drive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// Bytes written a second.
    pub write_bandwidth: f64,
    /// Bytes read a second.
    pub read_bandwidth: f64,
    /// Reads a second, however small.
    pub read_iops: f64,
    /// The least seconds that a write takes.
    pub write_latency: f64,
    /// The least seconds that a read takes.
    pub read_latency: f64,
}

impl Pace {
    /// The seconds for which an I/O keeps others from the drive.
    pub fn occupancy(&self, write: bool, bytes: f64) -> f64 {
        match write {
            true => bytes / self.write_bandwidth,
            false => f64::max(bytes / self.read_bandwidth, 1.0 / self.read_iops),
        }
    }
}

/// The five fields in order, with commas between.
impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { write_bandwidth, read_bandwidth, read_iops, write_latency, read_latency } = self;
        write!(f, "{write_bandwidth},{read_bandwidth},{read_iops},{write_latency},{read_latency}")
    }
}

impl FromStr for Pace {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write three rates above zero and two times of at most an hour: bytes \
                            written, bytes read and reads in a second; seconds to write, and to read";
        let numbers: Result<Vec<f64>, _> = text.split(',').map(str::parse).collect();
        let Ok(&[write_bandwidth, read_bandwidth, read_iops, write_latency, read_latency]) =
            numbers.as_deref()
        else {
            return Err(FORM);
        };
        let is_sound = [write_bandwidth, read_bandwidth, read_iops]
            .iter()
            .all(|it| *it >= LEAST_RATE)
            && [write_latency, read_latency].iter().all(|it| (0.0..=MOST_LATENCY_S).contains(it));
        let pace = Self { write_bandwidth, read_bandwidth, read_iops, write_latency, read_latency };
        is_sound.then_some(pace).ok_or(FORM)
    }
}

/// The queue of one modelled drive, which all cores share.
#[derive(Debug)]
pub(crate) struct DrivePacer {
    pace: Pace,
    free_at: Mutex<Instant>,
}

impl DrivePacer {
    pub(crate) fn new(pace: Pace, now: Instant) -> Self {
        Self { pace, free_at: now.into() }
    }

    /// Queues an I/O, and says when the modelled drive would end it. Idle time earns no credit.
    pub(crate) fn book(&self, now: Instant, write: bool, bytes: usize) -> Instant {
        let latency = if write { self.pace.write_latency } else { self.pace.read_latency };
        let occupancy = Duration::from_secs_f64(self.pace.occupancy(write, bytes as f64));
        let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
        *free_at = now.max(*free_at) + occupancy;
        (now + Duration::from_secs_f64(latency)).max(*free_at)
    }
}

/// I/Os that the real drives have done and the modelled ones have not, the soonest first.
#[derive(Default)]
pub(crate) struct Held(VecDeque<(Instant, DriveIo)>);

impl Held {
    pub(crate) fn hold(&mut self, io: DriveIo, due: Instant) {
        self.0.insert(self.0.partition_point(|(earlier, _)| *earlier <= due), (due, io));
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.0.front().map(|(due, _)| *due)
    }

    pub(crate) fn release(&mut self, now: Instant) -> Option<DriveIo> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, io)| io)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_queue_by_their_bytes_and_small_reads_by_their_number() {
        let start = Instant::now();
        let pacer = DrivePacer::new("1000,4000,2,0.25,0.75".parse().unwrap(), start);
        let ends = |at: u64, write, bytes| {
            (pacer.book(start + Duration::from_secs(at), write, bytes) - start).as_secs_f64()
        };
        assert_eq!([ends(0, true, 1000), ends(0, true, 500)], [1.0, 1.5]);
        assert_eq!([ends(0, false, 1), ends(0, false, 8000)], [2.0, 4.0]);
        // After a rest, the latency is a floor and the rest is not made up for.
        assert_eq!([ends(10, false, 1), ends(20, true, 1)], [10.75, 20.25]);
        assert_eq!(ends(30, true, 2000), 32.0);
    }

    #[test]
    fn a_pace_that_would_never_end_an_io_is_refused() {
        let pace: Pace = "45e6,170e6,25000,0.00011,0".parse().unwrap();
        assert_eq!(pace.to_string().parse(), Ok(pace));
        for wrong in ["", "1,1,1,0", "0,1,1,0,0", "1,NaN,1,0,0", "1,1,1,-1,0", "1,1,1,0,inf"] {
            assert!(wrong.parse::<Pace>().is_err(), "{wrong}");
        }
    }
}
