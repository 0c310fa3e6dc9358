//! Slots as keys in etcd, for sequencers on several machines.
//!
//! A slot's key ends with the complement of its epoch, so the latest is the first. Asked for the
//! last key of a range, etcd would load every value to sort them.

mod endpoint;
mod gateway;
mod pool;
mod resolver;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use milonga_tls::Credentials;
use milonga_wire::{ClusterId, Epoch, Layout};
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::json;

pub use self::endpoint::EtcdEndpoint;
use self::gateway::Gateway;
use super::{LayoutStore, StoreError, slot};

/// A [`LayoutStore`] in etcd 3.4 or later. Clusters with different names can share one etcd.
pub struct EtcdStore {
    gateway: Gateway,
    cluster: ClusterId,
    /// Each key is this, a slash and a number.
    folder: String,
}

impl EtcdStore {
    /// The store of the cluster with this name. Any member of the etcd cluster can be an endpoint.
    /// Without `tls`, no https endpoint is trusted.
    pub fn new(endpoints: Vec<EtcdEndpoint>, name: &str, tls: Option<Credentials>) -> Self {
        Self {
            gateway: Gateway::new(endpoints, tls),
            cluster: ClusterId::named(name),
            folder: format!("/milonga/{name}/layouts"),
        }
    }

    fn decode(&self, pair: &KeyValue) -> Result<Arc<Layout>, StoreError> {
        let key = String::from_utf8_lossy(&pair.key);
        let name = format!("etcd's key {key}");
        match key.rsplit('/').next().map(str::parse::<u64>) {
            Some(Ok(number)) => slot::decode(&pair.value, self.cluster, Epoch(!number), name),
            _ => Err(StoreError::Damaged {
                slot: name,
                problem: "Milonga did not write this key; delete it".into(),
            }),
        }
    }
}

impl LayoutStore for EtcdStore {
    fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>> {
        Box::pin(async move {
            // A range is linearizable unless it asks not to be. ':' is the byte after '9'.
            let [key, end] =
                ["/0", "/:"].map(|end| BASE64_STANDARD.encode(self.folder.clone() + end));
            let request = json!({ "key": key, "range_end": end, "limit": "1" });
            let RangeReply { kvs, .. } = self.gateway.call("/v3/kv/range", &request).await?;
            kvs.first().map(|pair| self.decode(pair)).transpose()
        })
    }

    fn propose<'a>(&'a self, layout: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>> {
        Box::pin(async move {
            let key = BASE64_STANDARD.encode(format!("{}/{:020}", self.folder, !layout.epoch.0));
            let value = BASE64_STANDARD.encode(slot::encode(layout, self.cluster)?);
            // The gateway ignores a misspelled field, and a transaction that compares nothing
            // overwrites the slot. Only the tests against a real etcd can check these names.
            let request = json!({
                "compare": [
                    { "key": key, "target": "CREATE", "result": "EQUAL", "create_revision": "0" }
                ],
                "success": [{ "request_put": { "key": key, "value": value } }],
                "failure": [{ "request_range": { "key": key } }],
            });
            let reply: TxnReply = self.gateway.call("/v3/kv/txn", &request).await?;
            if reply.succeeded {
                return Ok(Arc::new(layout.clone()));
            }
            let [Response { response_range }] = reply.responses;
            match response_range.as_ref().and_then(|range| range.kvs.first()) {
                Some(winner) => self.decode(winner),
                None => Err(StoreError::Unavailable("etcd did not say what holds the slot".into())),
            }
        })
    }
}

// The gateway leaves out every field that is false or empty.

#[derive(Deserialize)]
struct RangeReply {
    /// Required, so that the `{}` of some other service is not taken for an empty store.
    #[serde(rename = "header")]
    _header: IgnoredAny,
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

#[derive(Deserialize)]
struct TxnReply {
    #[serde(default)]
    succeeded: bool,
    responses: [Response; 1],
}

#[derive(Deserialize)]
struct Response {
    response_range: Option<RangeReply>,
}

#[derive(Deserialize)]
struct KeyValue {
    #[serde(deserialize_with = "from_base64")]
    key: Vec<u8>,
    #[serde(default, deserialize_with = "from_base64")]
    value: Vec<u8>,
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
}
