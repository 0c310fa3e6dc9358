//! The callers' end of a connection.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::wire::{
    Address, Clients, Epoch, EpochId, Layout, Load, Offset, Reply, Report, Request, Rights, Space,
    SpaceOp, Status, StreamId, Tokens, Wait,
};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::transport::connection::Channel;
use crate::transport::{CallError, Dialer, Failure};

/// One server. Clones share a connection, which is opened again by the first call after it broke.
#[derive(Clone)]
pub struct Peer(Arc<Channel<Request>>);

impl Dialer {
    /// A peer with a connection of its own, which is opened by the first call.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn peer(&self, address: Address) -> Peer {
        Peer(Arc::new(Channel::new(address, self.clone())))
    }
}

impl Peer {
    /// Where the server listens.
    pub fn address(&self) -> &Address {
        &self.0.connection.address
    }

    /// Sends a request and waits for its reply. [`Reply::Refused`] comes as an error.
    ///
    /// Calls that are made together leave in one write.
    pub async fn call(&self, request: Request) -> Result<Reply, CallError> {
        self.send(request, None).await
    }

    /// Queues a request now. It is neither generic nor async, so that the encoder is compiled here
    /// and not in each caller.
    pub(crate) fn send(
        &self,
        request: Request,
        interim: Option<oneshot::Sender<()>>,
    ) -> impl Future<Output = Result<Reply, CallError>> + use<'_> {
        self.0.call_with(request, interim).map(|reply| match reply {
            Ok(Reply::Refused(refusal)) => Err(self.error(Failure::Refused(refusal))),
            reply => reply.map_err(|failure| self.error(failure)),
        })
    }

    /// Ends every call of an epoch before this one, now and from now on, so that no caller goes
    /// on waiting for a server that the cluster has left behind.
    pub fn fence(&self, epoch: Epoch) {
        self.0.connection.fence(epoch);
    }

    /// A failure of a call to this server.
    pub fn error(&self, failure: Failure) -> CallError {
        CallError { server: self.address().clone(), failure }
    }

    /// The server's layout, if it has or soon gets one that is later than `after`.
    pub async fn layout(&self, after: Epoch, wait: Wait) -> Result<Option<Arc<Layout>>, CallError> {
        match self.call(Request::Layout { after, wait }).await? {
            Reply::Layout(None) => Ok(None),
            Reply::Layout(Some(layout)) if layout.epoch > after && layout.validate().is_ok() => {
                Ok(Some(layout))
            }
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// The server's state.
    pub async fn status(&self) -> Result<Status, CallError> {
        match self.call(Request::Status).await? {
            Reply::Status(status) => Ok(*status),
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// The latest report that each controller has left with the server.
    pub async fn reports(&self) -> Result<Vec<Report>, CallError> {
        match self.call(Request::Reports).await? {
            Reply::Reports(reports) => Ok(reports.into_iter().map(|(report, _)| report).collect()),
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// Offsets for which no room is set aside.
    pub async fn tokens(
        &self,
        epoch: EpochId,
        count: u32,
        streams: &[(StreamId, u32)],
    ) -> Result<Tokens, CallError> {
        self.tokens_for(Load::default(), epoch, count, streams).await
    }

    /// See [`Request::Tokens`].
    pub async fn tokens_for(
        &self,
        load: Load,
        epoch: EpochId,
        count: u32,
        streams: &[(StreamId, u32)],
    ) -> Result<Tokens, CallError> {
        match self.call(Request::Tokens { epoch, count, streams: streams.into(), load }).await? {
            Reply::Granted(run)
                if run.previous.len() == streams.len() && run.first < Offset::END =>
            {
                Ok(run)
            }
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// See [`Request::FillRequests`].
    pub async fn fill_requests(&self, wait: Wait) -> Result<Vec<Range<Offset>>, CallError> {
        match self.call(Request::FillRequests(wait)).await? {
            Reply::FillRequests(offsets) => Ok(offsets),
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// See [`Request::Space`].
    pub async fn space(&self, op: SpaceOp) -> Result<(Space, String), CallError> {
        match self.call(Request::Space(op)).await? {
            Reply::Space(space) => Ok(*space),
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// See [`Request::EpochAge`].
    pub async fn epoch_age(&self, epoch: Epoch) -> Result<Duration, CallError> {
        match self.call(Request::EpochAge(epoch)).await? {
            Reply::EpochAge(age) => Ok(age),
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// See [`Request::Clients`].
    pub async fn clients(&self) -> Result<Clients, CallError> {
        match self.call(Request::Clients).await? {
            Reply::Clients(clients) => Ok(clients),
            _ => Err(self.error(Failure::Unexpected)),
        }
    }

    /// See [`Request::Tail`].
    pub async fn tail(
        &self,
        epoch: EpochId,
        stream: Option<StreamId>,
        from: Offset,
        wait: Wait,
    ) -> Result<(Offset, Option<Offset>), CallError> {
        match self.call(Request::Tail { epoch, stream, from, wait }).await? {
            Reply::Tail { tail, last } => Ok((tail, last)),
            _ => Err(self.error(Failure::Unexpected)),
        }
    }
}

/// One [`Peer`] for each server that is asked for.
pub struct Peers {
    dialer: Dialer,
    peers: BTreeMap<Address, Peer>,
}

impl Peers {
    /// No peers yet.
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, peers: BTreeMap::new() }
    }

    /// What their user will ask for.
    pub fn rights(&self) -> Rights {
        self.dialer.rights
    }

    /// The peer for an address.
    pub fn get(&mut self, address: &Address) -> Peer {
        let peer = self.peers.entry(address.clone());
        peer.or_insert_with(|| self.dialer.peer(address.clone())).clone()
    }

    /// Fences every peer at the layout's epoch, and forgets those that it does not name.
    pub fn advance(&mut self, layout: &Layout) {
        let servers = layout.servers();
        self.peers.retain(|address, peer| {
            peer.fence(layout.epoch);
            servers.contains(address)
        });
    }
}
