//! The answering end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use milonga_client::net::{Address, Socket};
use milonga_protocol::wire::frame::{self, CallId};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{self, Framed};
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{self, PATIENCE, RemoteRead, RemoteReply, RemoteSlice};
use crate::directory::DirectoryUpdate;
use crate::encoding::{ChunkWriter, Encoding};
use crate::ids::ObjectId;
use crate::limits::MAX_REMOTE_READ;
use crate::raw_handle::RawHandle;
use crate::replica::ReplicaHandle;
use crate::view::DynView;
use crate::{Error, Handle, Object, Runtime, lock};

/// Further connections are closed.
const MAX_CONNECTIONS: usize = 1024;
/// With this many requests unanswered, a connection is not read.
const REQUESTS_IN_FLIGHT: usize = 256;
/// The pause after a failed accept, as when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Marks a replica as offered while it lives.
struct OfferGuard(Arc<ReplicaHandle>);

impl Drop for OfferGuard {
    fn drop(&mut self) {
        self.0.set_offered(false);
    }
}

type Offers = Mutex<BTreeMap<ObjectId, OfferGuard>>;

/// Answers other processes' reads of the objects that it offers, until it is dropped.
///
/// With TLS it answers every certificate that may read the log. Without, it answers whoever can
/// reach its address.
///
/// ```no_run
/// # use milonga_runtime::{Error, Handle, Object, Runtime};
/// # async fn example<O: Object>(runtime: Runtime) -> Result<(), Error> {
/// // The host. Others must be able to reach it under this name.
/// let server = runtime.listen("10.0.0.5:7500").await?;
/// server.offer(&runtime.open::<Handle<O>>("stock").await?).await?;
///
/// // Any other process, which finds the offer in the log.
/// let stock: Handle<O> = runtime.open_remote("stock").await?;
/// # Ok(())
/// # }
/// ```
pub struct Server {
    runtime: Runtime,
    address: Address,
    offers: Arc<Offers>,
    _task: AbortOnDropHandle<()>,
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Runtime {
    /// Listens for remote reads at `HOST:PORT`, which other processes must be able to reach under
    /// that name. Port 0 takes a free one.
    ///
    /// An address beyond loopback takes a client with [TLS](milonga_client::Config::tls).
    pub async fn listen(&self, address: &str) -> Result<Server, Error> {
        self.listen_if(address, self.client().peer_network().is_secure()).await
    }

    /// [`Runtime::listen`], on any address even without TLS.
    pub async fn listen_insecure(&self, address: &str) -> Result<Server, Error> {
        self.listen_if(address, true).await
    }

    fn listen_if<'a>(
        &'a self,
        address: &'a str,
        may_be_public: bool,
    ) -> BoxFuture<'a, Result<Server, Error>> {
        async move {
            let asked: Address = address.parse().map_err(Error::Listen)?;
            let failed = |error| Error::Listen(format!("{asked}: {error}"));
            let listener = TcpListener::bind(asked.as_str()).await.map_err(failed)?;
            let bound = listener.local_addr().map_err(failed)?;
            if bound.ip().is_unspecified() {
                return Err(Error::Listen(format!(
                    "others cannot connect to {asked}; name this host"
                )));
            }
            if !may_be_public && !bound.ip().to_canonical().is_loopback() {
                return Err(Error::Listen(format!(
                    "anyone who reaches {asked} could read the objects; use TLS, or accept \
                     that with `listen_insecure` or --insecure"
                )));
            }
            let address =
                format!("{}:{}", asked.host(), bound.port()).parse().map_err(Error::Listen)?;
            let sockets = stream::unfold(listener, async |listener| {
                let socket = listener.accept().await.and_then(|(socket, _)| {
                    socket.set_nodelay(true).map(|()| Box::new(socket) as Box<dyn Socket>)
                });
                Some((socket, listener))
            });
            Ok(self.serve(address, sockets))
        }
        .boxed()
    }

    /// Answers remote reads on sockets that the caller accepts: from an inherited listener, say, or
    /// on a [network](milonga_client::Config::network) of its own. Others must be able to reach it
    /// at `address`. Like [`Runtime::listen_insecure`], it does not insist on TLS.
    pub fn serve(
        &self,
        address: Address,
        sockets: impl Stream<Item = io::Result<Box<dyn Socket>>> + Send + 'static,
    ) -> Server {
        Server::start(self.clone(), address, sockets.boxed())
    }
}

type Sockets = BoxStream<'static, io::Result<Box<dyn Socket>>>;

impl Server {
    fn start(runtime: Runtime, address: Address, sockets: Sockets) -> Self {
        let offers = Arc::<Offers>::default();
        let task = runtime.core().executor.spawn(accept(runtime.clone(), offers.clone(), sockets));
        Self { runtime, address, offers, _task: AbortOnDropHandle::new(task) }
    }

    /// Where it listens.
    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    /// Keeps hosting an object, and tells every runtime that it can be read here.
    pub async fn offer<O: Object>(&self, object: &Handle<O>) -> Result<(), Error> {
        self.add_offer(&object.raw)?;
        let offer = DirectoryUpdate::Offer(object.raw.id, self.address.clone());
        self.runtime.core().change_directory(offer).await.map(drop)
    }

    fn add_offer(&self, raw: &RawHandle) -> Result<(), Error> {
        let replica = raw.hosted()?.clone();
        if !Arc::ptr_eq(&replica.core, self.runtime.core()) {
            return Err(Error::OtherRuntime(raw.name.clone()));
        }
        replica.set_offered(true);
        lock(&self.offers).insert(raw.id, OfferGuard(replica));
        Ok(())
    }

    /// Withdraws its offers and stops. Without this, readers find out by trying its address.
    pub async fn close(self) -> Result<(), Error> {
        self.withdraw_all().await
    }

    fn withdraw_all(&self) -> BoxFuture<'static, Result<(), Error>> {
        let offered = Vec::from_iter(lock(&self.offers).keys().copied());
        let withdraw = |id| {
            self.runtime
                .core()
                .change_directory(DirectoryUpdate::Withdraw(id, self.address.clone()))
        };
        try_join_all(offered.into_iter().map(withdraw)).map(|done| done.map(drop)).boxed()
    }
}

async fn accept(runtime: Runtime, offers: Arc<Offers>, mut sockets: Sockets) {
    let mut connections = JoinSet::new();
    while let Some(socket) = sockets.next().await {
        while connections.try_join_next().is_some() {}
        match socket {
            Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
            Ok(socket) => {
                drop(connections.spawn(serve_connection(runtime.clone(), offers.clone(), socket)))
            }
            Err(error) => {
                tracing::warn!("cannot accept a remote reader: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// An answer is built only when the socket can take it, so a peer that never reads costs little.
async fn serve_connection(
    runtime: Runtime,
    offers: Arc<Offers>,
    socket: Box<dyn Socket>,
) -> io::Result<()> {
    let network = runtime.client().peer_network();
    let greet = async {
        let socket = network.accept(socket).await?;
        protocol::dialer(network).greet(socket).await.map_err(io::Error::other)
    };
    let (output, input) = Framed::new(timeout(PATIENCE, greet).await??, HostCodec).split();
    let offers = &*offers;
    let answers = input.map_ok(|(id, request)| async move {
        Ok((id, RemoteReply(answer(offers, request).await)))
    });
    answers.try_buffer_unordered(REQUESTS_IN_FLIGHT).forward(output).await
}

/// The protocol's frames, as a host reads and writes them.
struct HostCodec;

impl codec::Decoder for HostCodec {
    type Item = (CallId, RemoteRead);
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        frame::decode(input).map_err(io::Error::other)
    }
}

impl codec::Encoder<(CallId, RemoteReply)> for HostCodec {
    type Error = io::Error;

    fn encode(
        &mut self,
        (id, reply): (CallId, RemoteReply),
        output: &mut BytesMut,
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame::encode(id, &reply, &mut bytes);
        output.extend_from_slice(&bytes);
        Ok(())
    }
}

async fn answer(offers: &Offers, request: RemoteRead) -> Result<RemoteSlice, String> {
    let replica = lock(offers).get(&request.object).map(|offer| offer.0.clone());
    let replica = replica.ok_or("it does not offer the object")?;
    let look = async {
        replica.sync().await?;
        let shared = replica.shared()?;
        let view = replica.view(&shared)?;
        let slice = request.page.map(|page| view.page(&request.keys, page));
        Ok::<_, Error>((shared.status(&request.keys, request.since), slice))
    };
    let (status, slice) = look.await.map_err(|error| error.to_string())?;
    let view = slice.map(|slice| pack(&*slice)).transpose().map_err(|error| error.to_string())?;
    match view.unwrap_or(Some(Bytes::new())) {
        Some(view) => Ok(RemoteSlice { status, view }),
        None => Err(format!("what was asked for is over {MAX_REMOTE_READ} bytes; read fewer keys")),
    }
}

/// Bytes that read back as this slice, or none if they are too many.
pub(super) fn pack(slice: &dyn DynView) -> Result<Option<Bytes>, Error> {
    let attempt = |encoding| {
        let bytes = ChunkWriter::bounded(MAX_REMOTE_READ, |output| slice.save(encoding, output))?;
        let bytes = bytes.map(Bytes::from);
        if let Some(bytes) = bytes.as_ref().filter(|_| !slice.reads_back()) {
            slice.verify(&mut bytes.clone().into())?;
        }
        Ok(bytes)
    };
    attempt(Encoding::MessagePack).or_else(|_: Error| attempt(Encoding::Tagged))
}
