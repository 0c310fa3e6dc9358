//! What the tests share.

mod command;
mod device;
mod ledger;
mod local;
mod process;
mod site;

use std::fmt::Debug;
use std::time::Duration;

use milonga_client::{Bytes, Client, Offset, Reader, StreamId};
use milonga_control::{ClusterStatus, State};
use milonga_local::Endpoint;
use milonga_protocol::wire::Address;
use tokio::time::{Instant, sleep, timeout};

pub(crate) use self::command::{Cli, Ran, copy_program, milonga, run};
pub(crate) use self::device::LoopDevice;
pub(crate) use self::ledger::Ledger;
pub(crate) use self::local::{
    eight_threads, first_chain, on_every_shape, one_thread, patient, start, wide,
};
pub(crate) use self::process::Process;
pub(crate) use self::site::Site;

/// Only bounds a test that has gone wrong.
pub(crate) const LIMIT: Duration = Duration::from_secs(90);
/// Long enough that a busy machine is not taken for a dead one. A kill is noticed without it.
const SUSPICION_TIMEOUT: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(20);
const BINARY: &str = env!("CARGO_BIN_EXE_milonga-under-test");
/// In the build's folder, because the system's temporary one may refuse O_DIRECT.
pub(crate) const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Fails the test if `future` hangs.
pub(crate) async fn bounded<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(LIMIT, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Repeats `attempt` until it succeeds.
pub(crate) async fn eventually<T, E: Debug>(mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + LIMIT;
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "gave up waiting, at {last:#?}"),
        }
        sleep(POLL).await;
    }
}

/// A client whose calls outlast any restart.
pub(crate) async fn connect(endpoint: &Endpoint) -> Client {
    Client::connect_with(endpoint.config().timeout(LIMIT)).await.unwrap()
}

/// All that a reader gives, up to the tail.
pub(crate) async fn read_all(mut reader: Reader) -> Vec<(Offset, Bytes)> {
    let mut records = Vec::new();
    while let Some(record) = reader.next().await.unwrap() {
        records.push((record.offset, record.payload));
    }
    records
}

/// Takes a token and writes nothing, as a client does that dies.
pub(crate) async fn leave_hole(endpoint: &Endpoint, streams: &[StreamId]) -> Offset {
    let layout = bounded("an epoch", endpoint.until_serving()).await;
    let sequencer = endpoint.dialer().peer(layout.sequencer.clone().unwrap().address);
    let streams = Vec::from_iter(streams.iter().map(|stream| (*stream, 0)));
    sequencer.tokens(layout.epoch_id(), 1, &streams).await.unwrap().first
}

/// The state of a server, if it is a member.
pub(crate) fn state_of(status: &ClusterStatus, server: &Address) -> Option<State> {
    status.members.iter().find(|member| member.address == *server).map(|member| member.state)
}

/// Bytes that differ for each seed, and at each position.
pub(crate) fn noise(seed: u64, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}
