//! Has the HTTP client look up names as every other connection does.

use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::{io, vec};

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;

#[derive(Clone)]
pub(super) struct Resolver;

impl tower_service::Service<Name> for Resolver {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        Box::pin(async move {
            Ok(milonga_protocol::transport::resolve(name.as_str()).await?.into_iter())
        })
    }
}
