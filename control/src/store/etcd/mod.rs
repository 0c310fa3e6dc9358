//! Slots as keys in etcd, for sequencers on several machines.
//!
//! A slot's key ends with the complement of its epoch, so the latest is the first. Asked for the
//! last key of a range, etcd would load every value to sort them.
//!
//! etcd keeps what is deleted or replaced until its history is compacted. That is left to etcd's own
//! setting, since it would also end the history of whoever shares the cluster.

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
use super::{KEPT_EPOCHS, LayoutStore, StoreError, Tails, slot};

/// Names that sort around those of all slots. ':' is the byte after '9'.
const BEFORE_SLOTS: &str = "0";
const AFTER_SLOTS: &str = ":";

fn slot_name(epoch: u64) -> String {
    format!("{:020}", !epoch)
}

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

    /// A key in the folder, in base64.
    fn key(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("{}/{name}", self.folder))
    }

    /// The request for the latest slot.
    fn first_slot(&self) -> Value {
        json!({ "key": self.key(BEFORE_SLOTS), "range_end": self.key(AFTER_SLOTS), "limit": "1" })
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
            let name = slot_name(layout.epoch.0);
            let (key, just_after) = (self.key(&name), self.key(&format!("{name}\0")));
            let value = BASE64_STANDARD.encode(slot::encode(layout, self.cluster)?);
            let put = json!({ "request_put": { "key": key, "value": value } });
            let prune = layout.epoch.0.checked_sub(KEPT_EPOCHS).map(|old| {
                let (key, end) = (self.key(&slot_name(old)), self.key(AFTER_SLOTS));
                json!({ "request_delete_range": { "key": key, "range_end": end } })
            });
            // A comparison of a range holds if it does for every key there, or for an absent key if
            // there is none. So this one says that no slot of this epoch or a later one is taken.
            //
            // The gateway ignores a misspelled field, and a transaction that compares nothing
            // overwrites the slot. Only the tests against a real etcd can check these names.
            let request = json!({
                "compare": [{
                    "key": self.key(BEFORE_SLOTS), "range_end": just_after,
                    "target": "CREATE", "result": "EQUAL", "create_revision": "0",
                }],
                "success": Vec::from_iter([put].into_iter().chain(prune)),
                "failure": [{ "request_range": { "key": key } }, { "request_range": self.first_slot() }],
            });
            let reply: TxnReply = self.gateway.call("/v3/kv/txn", &request).await?;
            if reply.succeeded {
                return Ok(Arc::new(layout.clone()));
            }
            let ranges = reply.responses.iter().flat_map(|response| &response.response_range);
            match ranges.flat_map(|range| &range.kvs).next() {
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
    responses: Vec<Response>,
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
