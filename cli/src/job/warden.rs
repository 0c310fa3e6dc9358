//! A process that kills a job when its holder cannot: after `kill -9`, or while it is stopped.
//!
//! It reads the job's process group, and then deadlines on the monotonic clock, each in a line. It
//! kills the group when its input ends or the last deadline passes.

use std::io::{self, BufRead};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::time::ClockId;
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};

use crate::error::Error;

pub(super) struct Warden {
    orders: ChildStdin,
    _process: Child,
}

fn clock() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock").into()
}

impl Warden {
    /// It has a group of its own, so that no signal for the job or from the terminal reaches it.
    pub(super) fn start() -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg("warden").stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        let mut process = command.kill_on_drop(true).spawn()?;
        Ok(Self { orders: process.stdin.take().expect("it is piped"), _process: process })
    }

    pub(super) async fn watch(&mut self, group: Pid) {
        self.tell(group).await;
    }

    /// Gives the job as long as `left` then says. The clock is read first, so a pause between the
    /// two only shortens that.
    pub(super) async fn allow(&mut self, left: impl FnOnce() -> Duration) {
        self.tell((clock() + left()).as_micros()).await;
    }

    async fn tell(&mut self, number: impl std::fmt::Display) {
        // It has ended only if it has killed the job, which its holder will see.
        let _ = self.orders.write_all(format!("{number}\n").as_bytes()).await;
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
    let mut deadline = numbers.recv().ok();
    while let Some(micros) = deadline {
        deadline = numbers.recv_timeout(Duration::from_micros(micros).saturating_sub(clock())).ok();
    }
    let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    Ok(())
}
