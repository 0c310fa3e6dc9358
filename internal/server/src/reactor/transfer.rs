//! Seeing an I/O through to its end, when the kernel does only part of it or asks for another try.

use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use crate::reactor::BLOCK;

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Attempts in a row that may each move less than a block. A file that ends within a block gives
/// those for ever.
const MAX_FRAGMENTS: u8 = 16;

/// Whether an error says only that the kernel could not make the attempt just now.
pub(crate) fn is_transient(error: &io::Error) -> bool {
    // Nothing is cancelled on purpose while a loop runs. io_uring cancels a request for which it
    // cannot start a worker thread.
    matches!(
        error.raw_os_error(),
        Some(libc::EAGAIN | libc::EINTR | libc::ENOMEM | libc::ENOBUFS | libc::ECANCELED)
    )
}

/// Pauses that grow for as long as attempts get nowhere.
#[derive(Debug, Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    /// How long to wait after an attempt that ended with `cause`.
    pub(crate) fn pause(&mut self, cause: &io::Error) -> Duration {
        let pause = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        if pause == LONGEST_PAUSE && self.0 < pause {
            tracing::warn!("the kernel keeps putting off an I/O, which will be retried: {cause}");
        }
        self.0 = pause;
        pause
    }
}

/// The progress of one read or write of whole blocks.
///
/// A transient error is retried without limit: it says nothing of the data, so it must never pass
/// for damage. One that lasts makes the drive look stalled, and the cluster goes on without it.
#[derive(Debug, Default)]
pub struct Transfer {
    done: usize,
    fragments: u8,
    backoff: Backoff,
}

impl Transfer {
    /// Moves `len` bytes. `attempt` is told how many are done, and says how many more it moved.
    pub fn run(
        len: usize,
        mut sleep: impl FnMut(Duration),
        mut attempt: impl FnMut(usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut transfer = Self::default();
        loop {
            match transfer.advance(len, attempt(transfer.done)) {
                Break(result) => return result,
                Continue(pause) => sleep(pause),
            }
        }
    }

    /// Where the next attempt starts. It is the start of a block, as O_DIRECT needs.
    pub(crate) fn done(&self) -> usize {
        self.done
    }

    /// Takes the result of an attempt. Gives that of the whole transfer of `len` bytes, or else
    /// the pause before the next attempt.
    pub(crate) fn advance(
        &mut self,
        len: usize,
        attempt: io::Result<usize>,
    ) -> ControlFlow<io::Result<()>, Duration> {
        let moved = match attempt {
            Ok(moved) => moved,
            Err(error) if is_transient(&error) => return Continue(self.backoff.pause(&error)),
            Err(error) => return Break(Err(error)),
        };
        let reached = self.done + moved;
        if reached >= len {
            return Break(Ok(()));
        }
        if moved >= BLOCK {
            *self = Self { done: reached - reached % BLOCK, ..Self::default() };
            return Continue(Duration::ZERO);
        }
        self.fragments += 1;
        let short = io::Error::other(format!("moved {reached} of {len} bytes"));
        match moved == 0 || self.fragments == MAX_FRAGMENTS {
            true => Break(Err(short)),
            false => Continue(self.backoff.pause(&short)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where each attempt at three blocks started, the pauses, and the end. Results are as in a
    /// completion entry, and the last one repeats.
    fn run(results: &[i32]) -> (Vec<usize>, Vec<Duration>, Result<(), String>) {
        let (mut starts, mut pauses) = (Vec::new(), Vec::new());
        let attempt = |done| {
            let result = results[starts.len().min(results.len() - 1)];
            starts.push(done);
            usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
        };
        let end = Transfer::run(3 * BLOCK, |pause| pauses.push(pause), attempt);
        (starts, pauses, end.map_err(|error| error.to_string()))
    }

    #[test]
    fn the_rest_starts_at_a_block() {
        let (starts, _, end) = run(&[512, 4096 + 512, -libc::EINTR, 4096, 4096]);
        assert_eq!((starts, end), (vec![0, 0, BLOCK, BLOCK, 2 * BLOCK], Ok(())));
    }

    #[test]
    fn transient_errors_are_outlasted_with_growing_pauses() {
        for errno in [libc::EAGAIN, libc::EINTR, libc::ENOMEM, libc::ENOBUFS, libc::ECANCELED] {
            let (_, pauses, end) = run(&[vec![-errno; 1000], vec![3 * 4096]].concat());
            assert_eq!((end, pauses[0], pauses[999]), (Ok(()), FIRST_PAUSE, LONGEST_PAUSE));
        }
    }

    #[test]
    fn a_failure_is_not_retried() {
        for errno in [libc::EIO, libc::ENOSPC, libc::ENODATA] {
            let (starts, _, end) = run(&[4096, -errno]);
            assert_eq!(starts, [0, BLOCK]);
            assert_eq!(end, Err(io::Error::from_raw_os_error(errno).to_string()));
        }
    }

    #[test]
    fn the_end_of_a_file_ends_the_transfer() {
        assert_eq!(run(&[4096, 0]).2, Err("moved 4096 of 12288 bytes".into()));
        assert_eq!(run(&[4196, 100]).2, Err("moved 4196 of 12288 bytes".into()));
    }
}
