//! The task that moves one connection's bytes.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem};

use crate::wire::frame::{self, CallId, FrameError, Message};
use crate::wire::{Address, Epoch, Introduction, Reply, Request};
use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::transport::calls::{Call, Calls};
use crate::transport::dialer::{failed, hung_up};
use crate::transport::output::Output;
use crate::transport::{Dialer, Failure, Socket, answer, gather};

/// The room offered to a read follows the traffic, so that an idle connection costs little.
const MIN_WINDOW: usize = 4 << 10;
const MAX_WINDOW: usize = 256 << 10;
/// No call has this id, so a reply to it is dropped.
const UNAWAITED: CallId = CallId::MAX;

/// A request that a [`Channel`] can carry.
pub trait Rpc: Message + 'static {
    /// What answers it.
    type Reply: Message + Send;

    /// The epoch that it is bound to, and how long it may wait at the server.
    fn terms(&mut self) -> (Option<Epoch>, Duration) {
        (None, Duration::ZERO)
    }

    /// Whether another reply to the same call will follow this one.
    fn is_interim(_: &Self::Reply) -> bool {
        false
    }

    /// The request that tells the other end which process this is, if there is one.
    fn introduction() -> Option<Self> {
        None
    }
}

impl Rpc for Request {
    type Reply = Reply;

    fn terms(&mut self) -> (Option<Epoch>, Duration) {
        (self.epoch(), self.wait_mut().map(|wait| wait.duration()).unwrap_or_default())
    }

    fn is_interim(reply: &Reply) -> bool {
        matches!(reply, Reply::Taken)
    }

    fn introduction() -> Option<Self> {
        Some(Self::Introduce(Introduction::own().clone()))
    }
}

/// One connection that carries many calls. The first call opens it, and so does the first after it
/// broke. It closes when this is dropped.
pub struct Channel<Q: Rpc> {
    pub(crate) connection: Arc<Connection<Q>>,
    task: JoinHandle<()>,
}

impl<Q: Rpc> Channel<Q> {
    /// A channel to an address.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(address: Address, dialer: Dialer) -> Self {
        let connection = Arc::new(Connection::new(address, dialer));
        Self { task: tokio::spawn(connection.clone().run()), connection }
    }

    /// Queues a request now, and gives its reply. Calls that are made together leave in one write.
    ///
    /// The future does not keep the channel open, and fails if that is dropped.
    pub fn call(&self, request: Q) -> impl Future<Output = Result<Q::Reply, Failure>> + use<Q> {
        self.call_with(request, None)
    }

    /// The same, and tells `interim` of an interim reply. It is dropped when the call ends.
    pub(crate) fn call_with(
        &self,
        request: Q,
        interim: Option<oneshot::Sender<()>>,
    ) -> impl Future<Output = Result<Q::Reply, Failure>> + use<Q> {
        let reply = self.connection.send(request, interim);
        answer(reply.map(|it| it.unwrap_or(Err(Failure::Superseded))))
    }

    /// Whether it has neither a socket nor a call.
    pub fn is_idle(&self) -> bool {
        self.connection.state().is_idle
    }
}

impl<Q: Rpc> Drop for Channel<Q> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct ConnectionState<R> {
    output: Output,
    calls: Calls<R>,
    is_idle: bool,
    fence: Epoch,
    /// When bytes last came.
    heard: Instant,
    /// When the first call in `output` was made. It stands for all of them, which saves each a
    /// reading of the clock: if they wait there for long, it is for the server.
    queued_since: Instant,
}

pub(crate) struct Connection<Q: Rpc> {
    pub(crate) address: Address,
    dialer: Dialer,
    state: Mutex<ConnectionState<Q::Reply>>,
    has_output: Notify,
}

impl<Q: Rpc> Connection<Q> {
    fn new(address: Address, dialer: Dialer) -> Self {
        let state = ConnectionState {
            output: Output::default(),
            calls: Calls::new(),
            is_idle: true,
            fence: Epoch(0),
            heard: Instant::now(),
            queued_since: Instant::now(),
        };
        Self { address, dialer, state: Mutex::new(state), has_output: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, ConnectionState<Q::Reply>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(
        &self,
        mut request: Q,
        interim: Option<oneshot::Sender<()>>,
    ) -> oneshot::Receiver<Result<Q::Reply, Failure>> {
        let (reply, receiver) = oneshot::channel();
        let (epoch, wait) = request.terms();
        let mut state = self.state();
        if epoch.is_some_and(|epoch| epoch < state.fence) {
            let _ = reply.send(Err(Failure::Superseded));
            return receiver;
        }
        let was_empty = state.output.is_empty();
        if was_empty {
            (state.queued_since, state.is_idle) = (Instant::now(), false);
        }
        let due = state.queued_since + wait;
        let id = state.calls.add(Call { reply, interim, epoch, due });
        state.output.push(id, &request);
        drop(state);
        if was_empty {
            self.has_output.notify_one();
        }
        receiver
    }

    pub(crate) fn fence(&self, epoch: Epoch) {
        let mut state = self.state();
        state.fence = state.fence.max(epoch);
        state.calls.fail(&Failure::Superseded, |call| call.epoch.is_some_and(|its| its < epoch));
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.wait_for_output().await;
            let failure = match self.open().await {
                Ok(socket) => Failure::Lost(Arc::new(self.serve(socket).await)),
                Err(failure) => failure,
            };
            let mut state = self.state();
            (state.output, state.is_idle) = (Output::default(), true);
            state.calls.fail(&failure, |_| true);
        }
    }

    /// The introduction costs no round trip, since nothing waits for its reply.
    async fn open(&self) -> Result<Box<dyn Socket>, Failure> {
        let (mut socket, mut bytes) = (self.dialer.open(&self.address).await?, Vec::new());
        if let Some(request) = self.dialer.network.introduces().then(Q::introduction).flatten() {
            frame::encode(UNAWAITED, &request, &mut bytes);
        }
        socket.write_all(&bytes).await.map_err(failed)?;
        Ok(socket)
    }

    async fn wait_for_output(&self) {
        while self.state().output.is_empty() {
            self.has_output.notified().await;
        }
    }

    /// Reading and writing stay on this one task: spread over threads, they make smaller batches.
    async fn serve(&self, socket: Box<dyn Socket>) -> io::Error {
        self.state().heard = Instant::now();
        let (reader, writer) = tokio::io::split(socket);
        let Err(error) = tokio::select! {
            biased;
            result = self.write(writer) => result,
            result = self.read(reader) => result,
            result = self.watch() => result,
        };
        error
    }

    async fn write(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<Infallible> {
        let mut batch = Output::default();
        loop {
            self.wait_for_output().await;
            if self.state().calls.len() > 1 {
                gather().await;
            }
            mem::swap(&mut batch, &mut self.state().output);
            batch.drain(&mut socket).await?;
        }
    }

    async fn read(&self, mut socket: impl AsyncRead + Unpin) -> io::Result<Infallible> {
        let (mut input, mut window) = (BytesMut::new(), MIN_WINDOW);
        let mut answered = Vec::new();
        loop {
            frame::make_room(&mut input, window);
            let count = socket.read_buf(&mut input).await?;
            if count == 0 {
                return Err(hung_up());
            }
            window = (count * 4).max(window).min(MAX_WINDOW);
            let decoded = self.match_replies(&mut input, &mut answered);
            // Callers are woken outside the lock, since their next step is to take it.
            for (call, reply) in answered.drain(..) {
                let _ = call.reply.send(Ok(reply));
            }
            decoded.map_err(io::Error::other)?;
            if count >= MAX_WINDOW / 2 {
                // Lets those callers send their next calls, so that the server works meanwhile.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Pairs each whole reply in `input` with its call, unless that was fenced.
    fn match_replies(
        &self,
        input: &mut BytesMut,
        answered: &mut Vec<(Call<Q::Reply>, Q::Reply)>,
    ) -> Result<(), FrameError> {
        let mut state = self.state();
        state.heard = Instant::now();
        while let Some((id, reply)) = frame::decode(input)? {
            if !Q::is_interim(&reply) {
                answered.extend(state.calls.take(id).zip(Some(reply)));
            } else if let Some(interim) = state.calls.get(id).and_then(|call| call.interim.take()) {
                let _ = interim.send(());
            }
        }
        Ok(())
    }

    /// Fails once the server has been silent for too long while it owed an answer.
    async fn watch(&self) -> io::Result<Infallible> {
        let patience = self.dialer.patience;
        loop {
            sleep(patience / 4).await;
            let state = self.state();
            let owed_since = state.calls.owed_since();
            if owed_since.is_some_and(|due| due.max(state.heard).elapsed() >= patience) {
                return Err(self.dialer.silence());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::wire::handshake::ConnectionRole;
    use tokio::io::duplex;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn callers_that_are_ready_together_share_their_writes() {
        const CALLERS: usize = 200;
        let address = "127.0.0.1:1".parse().unwrap();
        let connection =
            Arc::new(Connection::new(address, Dialer::new(ConnectionRole::Control, None)));
        // All on the one worker, where the server reads after each write.
        let writes = tokio::spawn(async move {
            let ((near, mut far), writer) = (duplex(1 << 20), connection.clone());
            tokio::spawn(async move { writer.write(near).await });
            gather().await;
            for connection in vec![connection; CALLERS] {
                tokio::spawn(async move { drop(connection.send(Request::Status, None)) });
            }
            let (mut input, mut calls, mut writes) = (BytesMut::with_capacity(1 << 20), 0, 0);
            while calls < CALLERS {
                far.read_buf(&mut input).await.unwrap();
                writes += 1;
                while frame::decode::<Request>(&mut input).unwrap().is_some() {
                    calls += 1;
                }
            }
            writes
        });
        let writes = writes.await.unwrap();
        assert!(writes <= CALLERS / 20, "{writes} writes");
    }
}
