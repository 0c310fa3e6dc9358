//! A server's standard error, which is written by a thread of its own.
//!
//! Whatever reads a log can stall, and no request or failover may wait for it. So lines go to a
//! bounded queue, and those that find it full are dropped and counted.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use tracing::Level;

const MAX_BYTES: usize = 1 << 20;
/// A reader that takes this long over one line has stalled, and is not waited for.
const STALL: Duration = Duration::from_secs(2);
/// The longest wait for one that is only slow.
const MAX_FLUSH: Duration = Duration::from_secs(5);
/// Those two for a panic's message, whose thread may have more to do.
const PANIC_STALL: Duration = Duration::from_millis(200);
const MAX_PANIC_FLUSH: Duration = Duration::from_secs(1);
const FULL_PIPE_RETRY: Duration = Duration::from_millis(10);

/// The lines that this process has lost.
pub(crate) static LINES_DROPPED: AtomicU64 = AtomicU64::new(0);
static STDERR: OnceLock<LineQueue> = OnceLock::new();

/// From now on nothing that this process says on standard error blocks, nor does a panic.
pub fn start() -> io::Result<()> {
    // With a descriptor of its own, a blocked write holds no lock of the standard library's.
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let write = || STDERR.wait().write_to(stderr, report_dropped);
    thread::Builder::new().name("log".into()).spawn(write)?;
    let queue = STDERR.get_or_init(|| LineQueue::new(&LINES_DROPPED));
    panic::set_hook(Box::new(|panic| {
        let (thread, backtrace) = (thread::current(), Backtrace::capture());
        let backtrace = match backtrace.status() {
            BacktraceStatus::Captured => format!("\n{backtrace}"),
            _ => String::new(),
        };
        complain(format_args!("thread '{}' {panic}{backtrace}", thread.name().unwrap_or("?")));
        // The process may abort, and so never come to its last flush.
        queue.flush(PANIC_STALL, MAX_PANIC_FLUSH);
    }));
    Ok(())
}

/// Waits for the lines so far to be written, unless their reader has stalled.
pub fn flush() {
    if let Some(queue) = STDERR.get() {
        queue.flush(STALL, MAX_FLUSH);
    }
}

/// Flushes however `main` ends, a panic included.
pub struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        flush();
    }
}

/// Standard error, through the queue once that has started. Each write is one line.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match STDERR.get() {
            Some(queue) => queue.push(line),
            None => io::stderr().write_all(line)?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn report_dropped(count: u64) {
    complain(format_args!("{count} log lines were dropped, as standard error did not take them"));
}

/// In the log's format if there is one, and whatever RUST_LOG says.
fn complain(message: impl Display) {
    if tracing::enabled!(Level::ERROR) {
        tracing::error!("{message}");
    } else {
        let _ = Stderr.write(format!("error: {message}\n").as_bytes());
    }
}

struct LineQueue {
    /// Never held during a write.
    queue: Mutex<QueuedLines>,
    changed: Condvar,
    dropped: &'static AtomicU64,
}

#[derive(Default)]
struct QueuedLines {
    lines: VecDeque<Box<[u8]>>,
    bytes: usize,
    /// When the line that is being written left the queue.
    writing_since: Option<Instant>,
    /// Dropped lines that the log has not been told of.
    unreported: u64,
}

impl LineQueue {
    fn new(dropped: &'static AtomicU64) -> Self {
        Self { queue: Mutex::default(), changed: Condvar::new(), dropped }
    }

    fn queue(&self) -> MutexGuard<'_, QueuedLines> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, line: &[u8]) {
        let mut queue = self.queue();
        if queue.bytes + line.len() > MAX_BYTES {
            return self.count_drop(&mut queue);
        }
        queue.bytes += line.len();
        queue.lines.push_back(line.into());
        self.changed.notify_all();
    }

    fn count_drop(&self, queue: &mut QueuedLines) {
        queue.unreported += 1;
        self.dropped.fetch_add(1, Relaxed);
    }

    /// Writes lines for ever. Once `out` moves again after a loss, `report` is given its size.
    fn write_to(&self, mut out: impl Write, report: impl Fn(u64)) {
        loop {
            // One line a write, so that servers which share a pipe do not split each other's.
            let written = write_line(&mut out, &self.next_line());
            let mut queue = self.queue();
            if written.is_err() {
                self.count_drop(&mut queue);
            } else if queue.unreported > 0 && queue.bytes <= MAX_BYTES / 2 {
                let count = mem::take(&mut queue.unreported);
                drop(queue);
                report(count);
            }
        }
    }

    fn next_line(&self) -> Box<[u8]> {
        let mut queue = self.queue();
        loop {
            let line = queue.lines.pop_front();
            queue.writing_since = line.is_some().then(Instant::now);
            if let Some(line) = line {
                queue.bytes -= line.len();
                return line;
            }
            self.changed.notify_all();
            queue = self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Waits until all is written, one write has taken `stall`, or `limit` has passed.
    fn flush(&self, stall: Duration, limit: Duration) {
        let (deadline, mut queue) = (Instant::now() + limit, self.queue());
        while !queue.lines.is_empty() || queue.writing_since.is_some() {
            let now = Instant::now();
            let until = deadline.min(queue.writing_since.unwrap_or(now) + stall);
            if until <= now {
                return;
            }
            let woken = self.changed.wait_timeout(queue, until - now);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Any process that shares a pipe can make it non-blocking, and a full one is no failure.
fn write_line(out: &mut impl Write, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match out.write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => rest = &rest[count..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                thread::sleep(FULL_PIPE_RETRY);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::Command;

    use super::*;

    #[test]
    fn a_stalled_reader_blocks_nobody_and_each_line_is_written_or_counted() {
        const LINES: u64 = 30_000;
        static DROPPED: AtomicU64 = AtomicU64::new(0);
        let queue = &*Box::leak(Box::new(LineQueue::new(&DROPPED)));
        let (reader, writer) = io::pipe().unwrap();
        let report = |count| queue.push(format!("dropped {count}\n").as_bytes());
        thread::spawn(move || queue.write_to(writer, report));

        (0..LINES).for_each(|number| queue.push(format!("{number:099}\n").as_bytes()));
        queue.flush(Duration::from_millis(10), Duration::from_secs(3600));
        assert!(queue.queue().bytes <= MAX_BYTES);

        let (mut lines, mut kept) =
            (BufReader::new(reader).lines().map(Result::unwrap), Vec::new());
        let notice = lines.find(|line| line.parse::<u64>().map(|it| kept.push(it)).is_err());
        let dropped = LINES - kept.len() as u64;
        assert!(kept.is_sorted() && dropped > 0);
        assert_eq!((notice, DROPPED.load(Relaxed)), (Some(format!("dropped {dropped}")), dropped));
    }

    #[test]
    fn a_panic_is_told_and_does_not_wait_for_a_stalled_reader() {
        const CHILD: &str = "MILONGA_TEST_PANIC_AFTER_LINES";
        if let Ok(lines) = std::env::var(CHILD) {
            start().unwrap();
            (0..lines.parse().unwrap()).for_each(|_: u32| Stderr.write_all(&[b'\n'; 512]).unwrap());
            assert!(thread::spawn(|| panic!("on purpose")).join().is_err());
            // As an abort would, this skips the last flush.
            std::process::exit(7);
        }
        let child = |lines: &str, stderr: io::PipeWriter| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
            command.env(CHILD, lines).stderr(stderr).output().unwrap().status.code()
        };
        let (_unread, stderr) = io::pipe().unwrap();
        assert_eq!(child("1000", stderr), Some(7));
        let (reader, stderr) = io::pipe().unwrap();
        assert_eq!(child("0", stderr), Some(7));
        assert!(io::read_to_string(reader).unwrap().contains("on purpose"));
    }
}
