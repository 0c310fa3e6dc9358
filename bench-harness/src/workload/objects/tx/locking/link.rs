//! Asking another client. An ask is a `u32` length and postcard, and its answer one byte, in order.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use super::partition::{Ask, Partition};

/// Above the largest value that a benchmark writes.
const MAX_ASK: u32 = 1 << 20;

/// Answers for `partition` until accepting fails.
pub(super) async fn serve(
    listener: TcpListener,
    partition: Arc<Partition>,
) -> io::Result<Infallible> {
    loop {
        tokio::spawn(answer(listener.accept().await?.0, partition.clone()));
    }
}

async fn answer(socket: TcpStream, partition: Arc<Partition>) -> io::Result<Infallible> {
    socket.set_nodelay(true)?;
    let (mut socket, mut ask, mut answers) = (BufReader::new(socket), Vec::new(), Vec::new());
    loop {
        let length = Some(socket.read_u32().await?).filter(|length| *length <= MAX_ASK);
        ask.resize(length.ok_or(io::ErrorKind::InvalidData)? as usize, 0);
        socket.read_exact(&mut ask).await?;
        let ask = postcard::from_bytes(&ask).map_err(io::Error::other)?;
        answers.push(partition.answer(ask).into());
        if socket.buffer().is_empty() {
            socket.write_all(&answers).await?;
            answers.clear();
        }
    }
}

type Call = (Ask, oneshot::Sender<bool>);

/// A connection to an owner. Asks that are made together leave in one write.
pub(super) struct OwnerLink(mpsc::UnboundedSender<Call>);

impl OwnerLink {
    pub(super) async fn connect(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        // Each transaction in flight has at most one ask here, which bounds the queue.
        let (sender, calls) = mpsc::unbounded_channel();
        tokio::spawn(carry(socket, calls));
        Ok(Self(sender))
    }

    /// None if the owner is gone.
    pub(super) async fn ask(&self, ask: Ask) -> Option<bool> {
        let (reply, answer) = oneshot::channel();
        self.0.send((ask, reply)).ok()?;
        answer.await.ok()
    }
}

async fn carry(mut socket: TcpStream, mut calls: mpsc::UnboundedReceiver<Call>) -> io::Result<()> {
    let ((reader, mut writer), owed) = (socket.split(), Mutex::new(VecDeque::new()));
    let owed = || owed.lock().unwrap_or_else(PoisonError::into_inner);
    let send = async {
        let (mut batch, mut output) = (Vec::new(), Vec::new());
        while calls.recv_many(&mut batch, usize::MAX).await > 0 {
            for (ask, reply) in batch.drain(..) {
                let bytes = postcard::to_stdvec(&ask).map_err(io::Error::other)?;
                output.extend((bytes.len() as u32).to_be_bytes().into_iter().chain(bytes));
                owed().push_back(reply);
            }
            writer.write_all(&output).await?;
            output.clear();
        }
        Ok(())
    };
    let receive = async {
        let mut reader = BufReader::new(reader);
        loop {
            let granted = reader.read_u8().await? != 0;
            let _ = owed().pop_front().ok_or(io::ErrorKind::InvalidData)?.send(granted);
        }
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}
