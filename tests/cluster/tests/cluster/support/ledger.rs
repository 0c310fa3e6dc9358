//! Appends that are remembered, so that the log can be held to them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use milonga_client::{Bytes, Client, Offset, StreamId};
use milonga_local::Endpoint;
use tokio::time::sleep;

use super::{connect, eventually, read_all};

const IN_FLIGHT: usize = 64;
/// Several stripes, so that every chain gets some.
const BURST: usize = 300;
/// Each commit takes a block, so a load at full speed would soon fill a small drive.
const PACE: Duration = Duration::from_millis(10);

/// The only writer of a log. Each of its appends must succeed.
pub(crate) struct Ledger {
    endpoint: Endpoint,
    client: Client,
    stream: StreamId,
    sent: Cell<usize>,
    acknowledged: RefCell<BTreeMap<Offset, Bytes>>,
}

impl Ledger {
    pub(crate) async fn new(endpoint: Endpoint) -> Self {
        let (client, stream) = (connect(&endpoint).await, StreamId::named("ledger"));
        Self { endpoint, client, stream, sent: Cell::new(0), acknowledged: RefCell::default() }
    }

    pub(crate) async fn append(&self, count: usize) {
        let append = |number| async move {
            let payload = Bytes::from(format!("entry number {number:08}"));
            let offset = self.client.multiappend(&[self.stream], payload.clone()).await.unwrap();
            let earlier = self.acknowledged.borrow_mut().insert(offset, payload);
            assert_eq!(earlier, None, "offset {offset} was acknowledged twice");
        };
        let first = self.sent.replace(self.sent.get() + count);
        stream::iter(first..first + count).for_each_concurrent(IN_FLIGHT, append).await;
    }

    /// Appends before `event`, all through it, and after it.
    pub(crate) async fn during<T>(&self, event: impl Future<Output = T>) -> T {
        self.append(BURST).await;
        let is_over = Cell::new(false);
        let load = async {
            while !is_over.get() {
                tokio::join!(self.append(8), sleep(PACE));
            }
        };
        let (outcome, ()) = tokio::join!(async { (event.await, is_over.set(true)).0 }, load);
        self.append(BURST).await;
        outcome
    }

    /// Waits until `count` appends have been acknowledged in all.
    pub(crate) async fn reach(&self, count: usize) {
        let acknowledged = || self.acknowledged.borrow().len();
        eventually(async || Some(()).filter(|()| acknowledged() >= count).ok_or(acknowledged()))
            .await;
    }

    /// What was acknowledged, in log order.
    pub(crate) fn entries(&self) -> Vec<(Offset, Bytes)> {
        self.acknowledged.borrow().clone().into_iter().collect()
    }

    /// Stops expecting the entries below an offset.
    pub(crate) fn forget_below(&self, offset: Offset) {
        self.acknowledged.borrow_mut().retain(|at, _| *at >= offset);
    }

    /// Checks that a new client finds each acknowledged entry at its offset and nothing else, in
    /// the log and on the stream.
    pub(crate) async fn verify(&self) {
        let (client, expected) = (connect(&self.endpoint).await, self.entries());
        for reader in [client.read_log(None), client.read_stream(self.stream, None)] {
            let found = read_all(reader).await;
            let difference = found.iter().zip(&expected).find(|(found, entry)| found != entry);
            assert_eq!((found.len(), difference), (expected.len(), None));
        }
    }
}
