//! Where a client can be reached by the others.

use std::net::IpAddr;

use milonga_local::{Doing, Endpoint};
use tokio::net::UdpSocket;

use crate::Result;

/// This machine's address on the cluster's network. Choosing a route sends no packet.
pub(super) async fn own_address(endpoint: &Endpoint) -> Result<IpAddr> {
    let route = async {
        let mut servers = tokio::net::lookup_host(endpoint.servers[0].as_str()).await?;
        let server = servers.next().ok_or(std::io::ErrorKind::NotFound)?;
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
        socket.connect(server).await?;
        socket.local_addr()
    };
    Ok(route.await.doing("find this machine's address")?.ip())
}
