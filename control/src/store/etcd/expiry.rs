//! When calls to etcd will start to fail for want of a certificate.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::join_all;
use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::{Network, Tcp};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;

use super::EtcdEndpoint;
use crate::store::PATIENCE;

/// Whose certificate is the first to end, this process's or a member's, and when. A member that
/// cannot be reached is left out.
pub(super) async fn first_to_end(
    tls: &Credentials,
    endpoints: &[EtcdEndpoint],
) -> Option<(String, SystemTime)> {
    let own = format!("the certificate for etcd in {}", tls.folder().display());
    let asks = endpoints.iter().filter(|endpoint| endpoint.is_secure).map(async |endpoint| {
        let end = timeout(PATIENCE, of_member(tls, endpoint)).await.ok()??;
        Some((format!("the certificate of etcd at {endpoint}"), end))
    });
    let members = join_all(Vec::from_iter(asks)).await.into_iter().flatten();
    tls.etcd_expiry().map(|end| (own, end)).into_iter().chain(members).min_by_key(|(_, end)| *end)
}

/// It takes a whole new handshake. An open or resumed session outlives the certificate that it was
/// made with, so it shows neither the end nor a renewal.
async fn of_member(tls: &Credentials, endpoint: &EtcdEndpoint) -> Option<SystemTime> {
    let mut config = Arc::unwrap_or_clone(tls.for_etcd().ok()?);
    config.resumption = Resumption::disabled();
    let name = endpoint.address.bare_host().to_owned().try_into().ok()?;
    let socket = Tcp.connect(&endpoint.address).await.ok()?;
    let mut stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await.ok()?;
    let chain = stream.get_ref().1.peer_certificates()?;
    let end =
        chain.iter().filter_map(|certificate| milonga_protocol::tls::expiry(certificate)).min();
    let _ = stream.shutdown().await;
    end
}
