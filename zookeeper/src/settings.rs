//! What a gateway can be told.

use std::time::Duration;

use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::Quota;

/// The settings of one gateway.
#[derive(Clone, Debug)]
pub struct GatewaySettings {
    /// A client that asks for a shorter session timeout gets this.
    pub min_session_timeout: Duration,
    /// One that asks for a longer gets this.
    pub max_session_timeout: Duration,
    /// A gateway that the log has not answered for this long serves nobody until it does.
    pub log_timeout: Duration,
    /// How often container and TTL nodes are swept.
    pub sweep_interval: Duration,
    /// The digest identity, written `user:hash`, that no ACL binds.
    pub superuser: Option<String>,
    /// With these, every client must speak TLS and show a certificate.
    pub tls: Option<Credentials>,
    /// The connections that one host may have.
    pub connections_per_host: usize,
}

impl Default for GatewaySettings {
    /// ZooKeeper's timeouts, at its usual tick of two seconds and `syncLimit` of five.
    fn default() -> Self {
        Self {
            min_session_timeout: Duration::from_secs(4),
            max_session_timeout: Duration::from_secs(40),
            log_timeout: Duration::from_secs(10),
            sweep_interval: Duration::from_secs(5),
            superuser: None,
            tls: None,
            connections_per_host: Quota::USUAL,
        }
    }
}
