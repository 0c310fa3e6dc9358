//! The open connections to etcd's members.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use milonga_protocol::tls::{ClientConfig, Credentials};

use super::resolver::Resolver;

/// Keeps a firewall from forgetting a connection that is idle between failovers.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// It keeps connections open, and takes no proxy from the environment.
type Http = Client<HttpsConnector<HttpConnector<Resolver>>, Full<Bytes>>;

pub(super) struct Pool {
    tls: Option<Credentials>,
    /// A client, and the settings that it was made with.
    current: Mutex<(Http, Arc<ClientConfig>)>,
}

impl Pool {
    pub(super) fn new(tls: Option<Credentials>) -> Self {
        let config = Arc::new(milonga_protocol::tls::trusting_nobody());
        Self { tls, current: Mutex::new((client(config.clone()), config)) }
    }

    /// A client with the latest credentials. Connections that were made with earlier ones are
    /// dropped, since the member at the other end may have been revoked.
    pub(super) fn client(&self) -> Http {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Ok(latest)) = self.tls.as_ref().map(Credentials::for_etcd)
            && !Arc::ptr_eq(&latest, &current.1)
        {
            *current = (client(latest.clone()), latest);
        }
        current.0.clone()
    }
}

fn client(tls: Arc<ClientConfig>) -> Http {
    let mut connector = HttpConnector::new_with_resolver(Resolver);
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    Client::builder(TokioExecutor::new())
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(1)
        .build(HttpsConnector::from((connector, tls)))
}
