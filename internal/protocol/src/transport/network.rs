//! Where sockets come from.

use std::io;

use crate::wire::Address;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::transport::resolve;

/// A connected stream of bytes.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Opens sockets.
pub trait Network: Send + Sync {
    /// Connects to a server.
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;

    /// Whether its connections tell servers this program's name and process, which `milonga clients`
    /// shows. A simulator's must not, since that differs from run to run.
    fn introduces(&self) -> bool {
        false
    }
}

/// The machine's own network.
pub struct Tcp;

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let mut candidates = resolve(address.bare_host()).await?;
            candidates.iter_mut().for_each(|candidate| candidate.set_port(address.port()));
            let stream = TcpStream::connect(&candidates[..]).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Socket>)
        })
    }

    fn introduces(&self) -> bool {
        true
    }
}
