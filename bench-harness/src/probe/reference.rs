//! The echo server on two other io_uring runtimes, as baselines for the servers' own loop.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::{self, Sender};
use std::{io, panic, thread};

use futures_util::{AsyncReadExt, AsyncWriteExt};
use tokio_uring::buf::BoundedBuf;

const BUFFER: usize = 4096;

type Caller<'a, T> = &'a dyn Fn(SocketAddr) -> io::Result<T>;

pub(super) fn on_tokio_uring<T>(connections: usize, call: Caller<T>) -> io::Result<T> {
    beside(call, move |announce| tokio_uring_server(connections, announce))
}

pub(super) fn on_glommio<T>(connections: usize, call: Caller<T>) -> io::Result<T> {
    beside(call, move |announce| glommio_server(connections, announce))
}

/// Runs a server that announces its address, and returns when its connections have all closed.
fn beside<T>(
    call: Caller<T>,
    serve: impl FnOnce(&Sender<SocketAddr>) -> io::Result<()> + Send + 'static,
) -> io::Result<T> {
    let (announce, announced) = mpsc::channel();
    let server = thread::Builder::new().spawn(move || serve(&announce))?;
    // A server that was never connected to would be waited for in vain.
    let echoes = announced.recv().ok().map(call).transpose()?;
    server.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    echoes.ok_or_else(|| io::Error::other("the server ended before it listened"))
}

fn tokio_uring_server(connections: usize, announce: &Sender<SocketAddr>) -> io::Result<()> {
    let echo = async |socket: tokio_uring::net::TcpStream| -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut buffer = Vec::with_capacity(BUFFER);
        loop {
            let (count, filled) = socket.read(buffer).await;
            let count @ 1.. = count? else { return Ok(()) };
            let (written, sent) = socket.write_all(filled.slice(..count)).await;
            written?;
            buffer = sent.into_inner();
        }
    };
    tokio_uring::Runtime::new(&tokio_uring::builder())?.block_on(async {
        let listener = tokio_uring::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0).into())?;
        announce.send(listener.local_addr()?).map_err(io::Error::other)?;
        let mut tasks = Vec::new();
        for _ in 0..connections {
            let socket = listener.accept().await?.0;
            tasks.push(tokio_uring::spawn(async move { echo(socket).await }));
        }
        for task in tasks {
            task.await??;
        }
        Ok(())
    })
}

fn glommio_server(connections: usize, announce: &Sender<SocketAddr>) -> io::Result<()> {
    let echo = async |mut socket: glommio::net::TcpStream| -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut buffer = vec![0; BUFFER];
        loop {
            let count @ 1.. = socket.read(&mut buffer).await? else { return Ok(()) };
            socket.write_all(&buffer[..count]).await?;
        }
    };
    glommio::LocalExecutorBuilder::default().make()?.run(async {
        let listener = glommio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        announce.send(listener.local_addr()?).map_err(io::Error::other)?;
        let mut tasks = Vec::new();
        for _ in 0..connections {
            let socket = listener.accept().await?;
            tasks.push(glommio::spawn_local(async move { echo(socket).await }));
        }
        for task in tasks {
            task.await?;
        }
        Ok(())
    })
}
