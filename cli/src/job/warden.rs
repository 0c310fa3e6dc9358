//! A process that kills a job when its holder cannot: after `kill -9`, or while it is stopped.
//!
//! It reads the job's process group, and then deadlines on the monotonic clock, each in a line. It
//! kills the group when its input ends, or when the last deadline passes, which its status tells.

use std::io::{self, BufRead};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::time::ClockId;
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Child;
use tokio::time::timeout;

use super::this_program;
use crate::error::{Error, Status};

const RAN_OUT: u8 = 75;
/// The warden's deadline trails the lease's by no more than this share of what is left.
const WORDS_PER_TERM: u32 = 16;

pub(super) struct Warden(Child);

fn clock() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock").into()
}

impl Warden {
    /// It has a group of its own, so that no signal for the job or from the terminal reaches it.
    pub(super) fn start() -> io::Result<Self> {
        let mut command = this_program("warden");
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        command.kill_on_drop(true).spawn().map(Self)
    }

    pub(super) async fn watch(&mut self, group: Pid) {
        self.tell(group).await;
    }

    /// Tells it the `deadline` before `work` begins, and again in good time until that ends.
    pub(super) async fn during<T>(
        &mut self,
        deadline: impl Fn() -> Option<Instant>,
        work: impl Future<Output = T>,
    ) -> T {
        let left = || deadline().map_or(Duration::ZERO, |end| end.duration_since(Instant::now()));
        let mut work = std::pin::pin!(work);
        loop {
            // The clock is read first, so a pause between the two only shortens the job's time.
            self.tell((clock() + left()).as_micros()).await;
            if let Ok(done) = timeout(left() / WORDS_PER_TERM, &mut work).await {
                return done;
            }
        }
    }

    /// Ends it, and the job with it, and says whether a deadline had passed before.
    pub(super) async fn dismiss(&mut self) -> bool {
        // Waiting closes its input.
        self.0.wait().await.is_ok_and(|status| status.code() == Some(RAN_OUT.into()))
    }

    async fn tell(&mut self, number: impl std::fmt::Display) {
        let Some(orders) = &mut self.0.stdin else { return };
        // It has ended only if it has killed the job, which its holder will see.
        let _ = orders.write_all(format!("{number}\n").as_bytes()).await;
    }
}

pub(crate) fn run() -> Result<(), Error> {
    let (sender, numbers) = mpsc::channel::<u64>();
    std::thread::spawn(move || {
        let mut read = io::stdin().lock().lines().map_while(|line| line.ok()?.parse().ok());
        read.try_for_each(|number| sender.send(number))
    });
    // 0 and 1 would mean its own group, and every process.
    let Ok(Ok(group @ 2..)) = numbers.recv().map(i32::try_from) else { return Ok(()) };
    let mut deadline = numbers.recv().map_err(RecvTimeoutError::from);
    while let Ok(micros) = deadline {
        deadline = numbers.recv_timeout(Duration::from_micros(micros).saturating_sub(clock()));
    }
    let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    match deadline {
        Err(RecvTimeoutError::Timeout) => Err(Error::quiet(Status::Passed(RAN_OUT))),
        _ => Ok(()),
    }
}
