//! One connection that is kept full of requests.
//!
//! It speaks the protocol itself. A token costs the sequencer less than a task and a channel for
//! each call would cost the generator, which would then be what was measured.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use milonga_local::Endpoint;
use milonga_protocol::transport::{Network, Socket, Tcp};
use milonga_protocol::wire::frame::{self, CallId};
use milonga_protocol::wire::{Address, Reply, Request};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::grants::Grants;
use crate::distributed::{Agent, GeneratorJob};
use crate::load::LoadWorker;
use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);
const READ_WINDOW: usize = 16 << 10;

/// What every connection of a run has in common.
#[derive(Serialize, Deserialize)]
pub(crate) struct RequestPipeline {
    pub(super) address: Address,
    pub(super) endpoint: Endpoint,
    /// They are sent in rotation.
    pub(super) requests: Vec<Request>,
    /// Whether the address is of an echo server, which has no handshake.
    pub(super) is_echoed: bool,
}

impl GeneratorJob for RequestPipeline {
    const NAME: &str = "sequencer";
    type Output = Grants;

    async fn work(self, agent: &mut Agent) -> Result<Grants> {
        let shared = Arc::new((self, Mutex::new(Grants::default())));
        let drive = |worker: LoadWorker| {
            let shared = shared.clone();
            async move {
                let granted = shared.0.drive(&worker).await?;
                shared.1.lock().unwrap_or_else(PoisonError::into_inner).merge(granted);
                Ok(())
            }
        };
        agent.serve(drive).await?;
        Ok(*shared.1.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl RequestPipeline {
    async fn drive(&self, worker: &LoadWorker) -> Result<Grants> {
        let mut socket = match self.is_echoed {
            true => self.io(Tcp.connect(&self.address)).await?,
            false => {
                self.endpoint.dialer().open(&self.address).await.map_err(|why| self.spoiled(why))?
            }
        };
        let mut pacer = worker.begin().await?;
        // A call's id is its place here, where the time that it was due is kept.
        let mut calls: Vec<Option<Instant>> = vec![None; worker.in_flight()];
        let mut unused: Vec<usize> = (0..calls.len()).collect();
        let mut requests =
            self.requests.iter().cycle().skip(fastrand::usize(..self.requests.len()));
        let (mut input, mut output, mut grants) = (BytesMut::new(), Vec::new(), Grants::default());
        loop {
            let (now, draining) = (Instant::now(), worker.is_draining());
            let at_once = (!draining).then_some(now);
            while let Some(&id) = unused.last()
                && let Some(due) = pacer.as_mut().map_or(at_once, |it| worker.take_turn(it, now))
                && let Some(request) = requests.next()
            {
                unused.pop();
                calls[id] = Some(due);
                frame::encode(id as u64, request, &mut output);
            }
            self.io(async { socket.write_all(&output).await.and(socket.flush().await) }).await?;
            output.clear();

            let owed = unused.len() < calls.len();
            let pacer = pacer.as_mut().filter(|_| !draining && !unused.is_empty());
            input.reserve(READ_WINDOW);
            tokio::select! {
                biased;
                read = self.io(receive(&mut socket, &mut input)), if owed => read?,
                Some(waited) = async { Some(worker.wait_for(pacer?).await) } => waited?,
                else => break,
            }

            let mut recorder = worker.recorder();
            while let Some((id, reply)) = self.decode(&mut input)? {
                let due = calls.get_mut(id as usize).and_then(Option::take);
                let due =
                    due.ok_or_else(|| self.spoiled("it answered a call that was not made"))?;
                match reply {
                    Reply::Granted(tokens) => grants.add(tokens.first),
                    Reply::Tail { .. } => {}
                    Reply::Done if self.is_echoed => {}
                    Reply::Refused(refusal) => return Err(self.spoiled(refusal)),
                    _ => return Err(self.spoiled("its reply does not fit the request")),
                }
                recorder.acknowledged(due, 1);
                unused.push(id as usize);
            }
        }
        pacer.inspect(|pacer| worker.end(pacer));
        Ok(grants)
    }

    fn decode(&self, input: &mut BytesMut) -> Result<Option<(CallId, Reply)>> {
        let answer = match self.is_echoed {
            true => frame::decode::<Request>(input).map(|it| it.map(|(id, _)| (id, Reply::Done))),
            false => frame::decode(input),
        };
        answer.map_err(|why| self.spoiled(why))
    }

    async fn io<T>(&self, step: impl Future<Output = io::Result<T>>) -> Result<T> {
        match timeout(PATIENCE, step).await {
            Ok(done) => done.map_err(|error| self.spoiled(error)),
            Err(_) => Err(self.spoiled(format!("no answer in {PATIENCE:?}"))),
        }
    }

    fn spoiled(&self, why: impl std::fmt::Display) -> Error {
        Error::Spoiled(format!("the sequencer at {}: {why}; run it again", self.address))
    }
}

async fn receive(socket: &mut Box<dyn Socket>, input: &mut BytesMut) -> io::Result<()> {
    match socket.read_buf(input).await? {
        0 => Err(io::Error::other("it closed the connection")),
        _ => Ok(()),
    }
}
