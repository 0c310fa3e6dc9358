//! The answering end.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use milonga_protocol::transport::Socket;
use milonga_protocol::wire::{Address, Rights};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{self, Answer, PATIENCE, Question, Sighting};
use crate::checkpoint::ChunkWriter;
use crate::directory::{Change, Directory};
use crate::encoding::Encoding;
use crate::ids::ObjectId;
use crate::limits::{MAX_RECORD, MAX_REMOTE_READ};
use crate::playback::View;
use crate::replica::ReplicaHandle;
use crate::{Error, Handle, Object, Runtime, lock};

/// Further connections are closed.
const MAX_CONNECTIONS: usize = 1024;
/// With this many questions unanswered, a connection is not read.
const QUESTIONS_IN_FLIGHT: usize = 256;
/// The pause after a failed accept, as when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Marks a replica as offered while it lives.
struct Offer(Arc<ReplicaHandle>);

impl Drop for Offer {
    fn drop(&mut self) {
        self.0.set_offered(false);
    }
}

type Offers = Mutex<BTreeMap<ObjectId, Offer>>;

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
        self.listen_if(address, self.client().dialer().tls.is_some()).await
    }

    /// [`Runtime::listen`], on any address even without TLS.
    pub async fn listen_insecure(&self, address: &str) -> Result<Server, Error> {
        self.listen_if(address, true).await
    }

    async fn listen_if(&self, address: &str, may_be_public: bool) -> Result<Server, Error> {
        let asked: Address = address.parse().map_err(Error::Listen)?;
        let failed = |error| Error::Listen(format!("{asked}: {error}"));
        let listener = TcpListener::bind(asked.as_str()).await.map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        if bound.ip().is_unspecified() {
            return Err(Error::Listen(format!("others cannot connect to {asked}; name this host")));
        }
        if !may_be_public && !bound.ip().to_canonical().is_loopback() {
            return Err(Error::Listen(format!(
                "anyone who reaches {asked} could read the objects; use TLS, or `listen_insecure`"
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
        Ok(self.serve(address, sockets.boxed()))
    }

    /// Answers on these sockets, for simulation. This is not part of the stable interface.
    #[doc(hidden)]
    pub fn serve(
        &self,
        address: Address,
        sockets: BoxStream<'static, io::Result<Box<dyn Socket>>>,
    ) -> Server {
        let offers = Arc::<Offers>::default();
        let task = self.core().executor.spawn(accept(self.clone(), offers.clone(), sockets));
        Server { runtime: self.clone(), address, offers, _task: AbortOnDropHandle::new(task) }
    }
}

impl Server {
    /// Where it listens.
    pub fn address(&self) -> &str {
        self.address.as_str()
    }

    /// Keeps hosting an object, and tells every runtime that it can be read here.
    pub async fn offer<O: Object>(&self, object: &Handle<O>) -> Result<(), Error> {
        let replica = object.site.hosted()?.clone();
        if !Arc::ptr_eq(&replica.core, self.runtime.core()) {
            return Err(Error::OtherRuntime(object.name().into()));
        }
        replica.set_offered(true);
        lock(&self.offers).insert(object.site.id, Offer(replica));
        self.tell(Change::Offer(object.site.id, self.address.clone())).await
    }

    /// Withdraws its offers and stops. Without this, readers find out by trying its address.
    pub async fn close(self) -> Result<(), Error> {
        let offered: Vec<_> = lock(&self.offers).keys().copied().collect();
        let withdraw = |id| self.tell(Change::Withdraw(id, self.address.clone()));
        futures_util::future::try_join_all(offered.into_iter().map(withdraw)).await.map(drop)
    }

    async fn tell(&self, change: Change) -> Result<(), Error> {
        self.runtime.core().directory().update::<Directory>(&change).await.map(drop)
    }
}

async fn accept(
    runtime: Runtime,
    offers: Arc<Offers>,
    mut sockets: BoxStream<'static, io::Result<Box<dyn Socket>>>,
) {
    let mut connections = JoinSet::new();
    while let Some(socket) = sockets.next().await {
        while connections.try_join_next().is_some() {}
        match socket {
            Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
            Ok(socket) => {
                drop(connections.spawn(converse(runtime.clone(), offers.clone(), socket)))
            }
            Err(error) => {
                tracing::warn!("cannot accept a remote reader: {error}");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// An answer is built only when the socket can take it, so a peer that never reads costs little.
async fn converse(
    runtime: Runtime,
    offers: Arc<Offers>,
    socket: Box<dyn Socket>,
) -> io::Result<()> {
    let dialer = runtime.client().dialer();
    let greeting = async {
        let socket = match &dialer.tls {
            None => socket,
            Some(tls) => match tls.accept(socket).await? {
                (socket, role) if role.may(Rights::Read) => Box::new(socket),
                _ => return Err(io::ErrorKind::PermissionDenied.into()),
            },
        };
        protocol::greet(socket, dialer.cluster, MAX_REMOTE_READ).await
    };
    let (output, input) = timeout(PATIENCE, greeting).await??.split();
    let offers = &*offers;
    let questions = input.and_then(|frame| async move {
        if frame.len() > MAX_RECORD + 1024 {
            return Err(io::Error::other("a question is too large"));
        }
        protocol::decode::<Question>(&frame)
    });
    let answers = questions.map_ok(|(id, question)| async move {
        Ok(protocol::encode(id, &answer(offers, question).await))
    });
    answers.try_buffer_unordered(QUESTIONS_IN_FLIGHT).forward(output).await
}

async fn answer(offers: &Offers, question: Question) -> protocol::Reply {
    let replica = lock(offers).get(&question.object).map(|offer| offer.0.clone());
    let replica = replica.ok_or("it does not offer the object")?;
    let look = async {
        replica.sync().await?;
        let shared = replica.shared()?;
        let view = shared.playback.view.as_ref().ok_or_else(|| replica.deleted())?;
        let slice = question.wants_view.then(|| view.slice(&question.keys));
        Ok::<_, Error>((Sighting::of(&shared, &question.keys, question.since), slice))
    };
    let (sighting, slice) = look.await.map_err(|error| error.to_string())?;
    let view = slice.map(|slice| pack(&*slice)).transpose().map_err(|error| error.to_string())?;
    match view.unwrap_or(Some(Bytes::new())) {
        Some(view) => Ok(Answer { sighting, view }),
        None => Err(format!("what was asked for is over {MAX_REMOTE_READ} bytes; read fewer keys")),
    }
}

/// Bytes that read back as this slice, or none if they are too many.
fn pack(slice: &dyn View) -> Result<Option<Bytes>, Error> {
    let attempt = |encoding| {
        let bytes = ChunkWriter::bounded(MAX_REMOTE_READ, |output| slice.save(encoding, output))?;
        let bytes = bytes.map(Bytes::from);
        if let Some(bytes) = bytes.as_ref().filter(|_| !slice.reads_back()) {
            slice.verify(&mut bytes.clone().into())?;
        }
        Ok(bytes)
    };
    // They are not stored, so the cluster's format does not matter.
    attempt(Encoding::MessagePack).or_else(|_: Error| attempt(Encoding::Tagged))
}
