//! The address of one etcd member.

use std::fmt;
use std::str::FromStr;

use milonga_protocol::wire::Address;
use serde::{Deserialize, Serialize};

/// Where an etcd member serves clients, as `https://HOST:PORT` or `http://HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct EtcdEndpoint {
    /// Its host and port.
    pub address: Address,
    /// Whether it speaks TLS.
    pub is_secure: bool,
}

impl FromStr for EtcdEndpoint {
    type Err = String;

    /// As for `etcdctl`, the scheme can be left out.
    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text));
        let is_secure = scheme.eq_ignore_ascii_case("https");
        match rest.trim_end_matches('/').parse() {
            Ok(address) if is_secure || scheme.eq_ignore_ascii_case("http") => {
                Ok(Self { address, is_secure })
            }
            _ => Err(format!(
                "{text:?} is not an etcd endpoint; write https://HOST:PORT or http://HOST:PORT, as in \
                 http://127.0.0.1:2379"
            )),
        }
    }
}

impl fmt::Display for EtcdEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.is_secure { "https" } else { "http" }, self.address)
    }
}

impl TryFrom<String> for EtcdEndpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<EtcdEndpoint> for String {
    fn from(endpoint: EtcdEndpoint) -> Self {
        endpoint.to_string()
    }
}
