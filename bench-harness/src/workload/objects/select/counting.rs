//! Counting what a client receives.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::BoxFuture;
use milonga_protocol::transport::{Network, Socket, Tcp};
use milonga_protocol::wire::Address;
use tokio_util::io::InspectReader;

/// The machine's network, which counts every byte that is read from any of its sockets.
#[derive(Clone, Default)]
pub(super) struct CountingNetwork(Arc<AtomicU64>);

impl CountingNetwork {
    pub(super) fn received(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Network for CountingNetwork {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let received = self.0.clone();
        let count = move |bytes: &[u8]| _ = received.fetch_add(bytes.len() as u64, Relaxed);
        Box::pin(async move {
            Ok(Box::new(InspectReader::new(Tcp.connect(address).await?, count)) as Box<dyn Socket>)
        })
    }
}
