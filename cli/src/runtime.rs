//! The runtime of a command that calls a cluster, and the signals that interrupt it.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use nix::sys::signal::Signal;
use procfs::process::Process;
use tokio::signal::unix;

use crate::error::Error;

/// Runs a command on this thread, where it may block on its output. Connections and spawned calls
/// have a thread of their own, so a slow reader never makes them time out.
pub(crate) fn block_on<T>(command: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(|error| Error::not_done(format!("cannot start: {error}")))?;
    let result = runtime.block_on(command);
    // A read of standard input or a name lookup cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    result
}

/// Signals that no longer have their usual effect once this is made.
pub(crate) struct Interrupts(Vec<(Signal, unix::Signal)>);

impl Interrupts {
    /// SIGINT and SIGTERM.
    pub(crate) fn catch() -> Result<Self, Error> {
        Self::of([Signal::SIGINT, Signal::SIGTERM])
    }

    /// One that is ignored, as under `nohup`, stays so, for this process and its children.
    pub(crate) fn catch_unless_ignored(signals: &[Signal]) -> Result<Self, Error> {
        let ignored = Process::myself().and_then(|it| it.status()).map_err(cannot_catch)?.sigign;
        Self::of(signals.iter().copied().filter(|it| ignored & 1 << (*it as u32 - 1) == 0))
    }

    fn of(signals: impl IntoIterator<Item = Signal>) -> Result<Self, Error> {
        let catch = |it| Ok((it, unix::signal(unix::SignalKind::from_raw(it as i32))?));
        signals.into_iter().map(catch).collect::<io::Result<_>>().map(Self).map_err(cannot_catch)
    }

    pub(crate) async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut all = self.0.iter_mut();
            let first = all.find_map(|(it, stream)| stream.poll_recv(cx).is_ready().then_some(*it));
            first.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

fn cannot_catch(why: impl std::fmt::Display) -> Error {
    Error::not_done(format!("cannot catch signals: {why}"))
}
