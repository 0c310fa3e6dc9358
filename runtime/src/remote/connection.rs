//! The asking end: one connection to each host, which carries many requests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use milonga_client::Client;
use milonga_protocol::transport::{Channel, Dialer, Failure};
use milonga_protocol::wire::Address;
use tokio::time::timeout;

use super::protocol::{self, PATIENCE, RemoteRead, RemoteSlice};
use crate::limits::MAX_RECORD;
use crate::lock;

pub(crate) struct Connections {
    dialer: Dialer,
    executor: tokio::runtime::Handle,
    channels: Mutex<BTreeMap<Address, Arc<Channel<RemoteRead>>>>,
}

impl Connections {
    /// None yet. They will run on the current executor.
    pub(crate) fn new(client: &Client) -> Self {
        let dialer = protocol::dialer(client.peer_network());
        Self { dialer, executor: tokio::runtime::Handle::current(), channels: Mutex::default() }
    }

    /// A host's answer, or why there is none.
    pub(super) async fn ask(
        &self,
        host: &Address,
        request: RemoteRead,
    ) -> Result<RemoteSlice, String> {
        if request.keys.packed().size() > MAX_RECORD {
            return Err(format!("the keys are over the limit of {MAX_RECORD} bytes"));
        }
        let channel = self.channel(host);
        let Ok(reply) = timeout(PATIENCE, channel.call(request)).await else {
            // It closes once the other calls that it carries have ended.
            lock(&self.channels).retain(|_, other| !Arc::ptr_eq(other, &channel));
            return Err(Failure::Silent(PATIENCE).to_string());
        };
        reply.map_err(|failure| failure.to_string())?.0
    }

    fn channel(&self, host: &Address) -> Arc<Channel<RemoteRead>> {
        let mut channels = lock(&self.channels);
        if let Some(channel) = channels.get(host) {
            return channel.clone();
        }
        channels.retain(|_, channel| !channel.is_idle());
        let _executor = self.executor.enter();
        let channel = Arc::new(Channel::new(host.clone(), self.dialer.clone()));
        channels.insert(host.clone(), channel.clone());
        channel
    }

    pub(crate) fn close(&self) {
        lock(&self.channels).clear();
    }
}
