//! What a gateway can be told.

use std::time::Duration;

use milonga_protocol::transport::Quota;

use crate::auth::Security;
use crate::ensemble::Ensemble;
use crate::four_letter::Whitelist;
use crate::limits::USUAL_REQUEST;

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
    /// How clients show who they are.
    pub security: Security,
    /// The bytes of a request, within [`REQUEST_LIMITS`](crate::REQUEST_LIMITS).
    pub max_request: usize,
    /// The four-letter words that are answered.
    pub whitelist: Whitelist,
    /// Without one, a gateway calls itself a follower.
    pub ensemble: Option<Ensemble>,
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
            security: Security::default(),
            max_request: USUAL_REQUEST,
            whitelist: Whitelist::default(),
            ensemble: None,
            connections_per_host: Quota::USUAL,
        }
    }
}
