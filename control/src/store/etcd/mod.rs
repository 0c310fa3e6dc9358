//! Slots as keys in etcd, for sequencers on several machines.
//!
//! A slot's key ends with the complement of its epoch, so the latest is the first. Asked for the
//! last key of a range, etcd would load every value to sort them.

mod endpoint;
mod expiry;
mod gateway;
mod pool;
mod resolver;

use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use milonga_protocol::tls::Credentials;
use milonga_protocol::wire::{ClusterId, Epoch, Layout};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

pub use self::endpoint::EtcdEndpoint;
use self::gateway::JsonGateway;
use super::{LayoutStore, StoreError, Tails, slot};

/// A [`LayoutStore`] in etcd 3.4 or later. Clusters with different names can share one etcd.
pub struct EtcdStore {
    gateway: JsonGateway,
    tls: Option<Credentials>,
    cluster: ClusterId,
    /// Each key is this, a slash and a number.
    folder: String,
    /// In base64, as the gateway takes it.
    tails_key: String,
}

impl EtcdStore {
    /// The store of the cluster with this name. Any member of the etcd cluster can be an endpoint.
    /// Without `tls`, no https endpoint is trusted.
    pub fn new(endpoints: Vec<EtcdEndpoint>, name: &str, tls: Option<Credentials>) -> Self {
        Self {
            gateway: JsonGateway::new(endpoints, tls.clone()),
            tls,
            cluster: ClusterId::named(name),
            folder: format!("/milonga/{name}/layouts"),
            tails_key: BASE64_STANDARD.encode(format!("/milonga/{name}/tails")),
        }
    }

    /// The request for the latest slot. ':' is the byte after '9'.
    fn first_slot(&self) -> Value {
        let [key, end] = ["/0", "/:"].map(|end| BASE64_STANDARD.encode(self.folder.clone() + end));
        json!({ "key": key, "range_end": end, "limit": "1" })
    }

    /// Two clusters could each give an epoch to another layout. So this fails unless the members
    /// that answer are of one, and keeps calls from any that is plainly not the store.
    async fn check_members(&self) -> Result<(), StoreError> {
        let mut request = self.first_slot();
        (request["keys_only"], request["serializable"]) = (true.into(), true.into());
        let replies = self.gateway.ask_each::<RangeReply>("/v3/kv/range", &request).await;
        let homes = replies.iter().filter(|(_, reply)| !reply.kvs.is_empty());
        let homes = Vec::from_iter(homes.map(|(_, reply)| &reply.header.cluster_id));
        for (index, reply) in &replies {
            self.gateway
                .shun(*index, !homes.is_empty() && !homes.contains(&&reply.header.cluster_id));
        }
        let mixed =
            replies.array_windows().find(|[a, b]| a.1.header.cluster_id != b.1.header.cluster_id);
        mixed.map_or(Ok(()), |[a, b]| {
            let [a, b] = [a.0, b.0].map(|index| &self.gateway.endpoints()[index]);
            Err(StoreError::Unavailable(format!(
                "{a} and {b} are of two etcd clusters; list the members of one in [layouts]"
            )))
        })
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
            // A range is linearizable unless it asks not to be.
            let request = self.first_slot();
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

    fn probe(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            // No revision is below zero, so nothing is written. But etcd holds a transaction to its
            // quota, and to its alarm, by the dearer of the two branches.
            let key = &self.tails_key;
            let request = json!({
                "compare": [
                    { "key": key, "target": "CREATE", "result": "LESS", "create_revision": "0" }
                ],
                "success": [{ "request_put": { "key": key } }],
                "failure": [{ "request_range": { "key": key, "count_only": true } }],
            });
            self.gateway.call::<TxnReply>("/v3/kv/txn", &request).await.map(drop)
        })
    }

    fn examine(&self) -> BoxFuture<'_, Result<Option<(String, SystemTime)>, StoreError>> {
        Box::pin(async move {
            self.check_members().await?;
            let Some(tls) = &self.tls else { return Ok(None) };
            Ok(expiry::first_to_end(tls, self.gateway.endpoints()).await)
        })
    }

    fn tails(&self) -> BoxFuture<'_, Result<Tails, StoreError>> {
        Box::pin(async move {
            let request = json!({ "key": self.tails_key });
            let RangeReply { kvs, .. } = self.gateway.call("/v3/kv/range", &request).await?;
            Ok(kvs.first().map(|pair| slot::decode_tails(&pair.value)).unwrap_or_default())
        })
    }

    fn save_tails<'a>(&'a self, tails: &'a Tails) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let value = BASE64_STANDARD.encode(slot::encode_tails(tails));
            let request = json!({ "key": self.tails_key, "value": value });
            self.gateway.call::<RangeReply>("/v3/kv/put", &request).await.map(drop)
        })
    }
}

// The gateway leaves out every field that is false or empty.

#[derive(Deserialize)]
struct RangeReply {
    /// Required, so that the `{}` of some other service is not taken for an empty store.
    header: ReplyHeader,
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

#[derive(Deserialize)]
struct ReplyHeader {
    /// A range inside a transaction has none.
    #[serde(default)]
    cluster_id: String,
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
