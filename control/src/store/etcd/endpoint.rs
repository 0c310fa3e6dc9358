//! The address of one etcd member.

use std::fmt;
use std::str::FromStr;

use milonga_wire::Address;
use serde::{Deserialize, Serialize};

/// Where an etcd member serves clients, as `http://HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct EtcdEndpoint(Address);

impl FromStr for EtcdEndpoint {
    type Err = String;

    /// As for `etcdctl`, the scheme can be left out.
    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text));
        if scheme.eq_ignore_ascii_case("https") {
            return Err("TLS to etcd is not supported; give an http:// endpoint".into());
        }
        match rest.trim_end_matches('/').parse() {
            Ok(address) if scheme.eq_ignore_ascii_case("http") => Ok(Self(address)),
            _ => Err(format!(
                "{text:?} is not an etcd endpoint; write http://HOST:PORT, as in \
                 http://127.0.0.1:2379"
            )),
        }
    }
}

impl fmt::Display for EtcdEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.0)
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
