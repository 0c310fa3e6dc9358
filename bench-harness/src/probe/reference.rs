//! The echo server on two other io_uring runtimes, as baselines for the servers' own loop.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::Sender;

use futures_util::{AsyncReadExt, AsyncWriteExt};
use tokio_uring::buf::BoundedBuf;

const BUFFER: usize = 4096;

pub(super) fn on_tokio_uring(connections: usize, announce: &Sender<SocketAddr>) -> io::Result<()> {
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

pub(super) fn on_glommio(connections: usize, announce: &Sender<SocketAddr>) -> io::Result<()> {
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
