//! Calls to etcd's JSON gateway, through whichever member answers.

use std::error::Error;
use std::iter;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper::header::CONTENT_TYPE;
use milonga_protocol::tls::Credentials;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::EtcdEndpoint;
use super::pool::Pool;
use crate::store::{PATIENCE, StoreError};

/// How long a member can be silent before the next is asked as well.
const HEDGE_DELAY: Duration = Duration::from_millis(150);
/// Above etcd's limit on a value, in base64.
const MAX_REPLY_BYTES: usize = 4 << 20;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error(
    "etcd is out of space (database space exceeded); compact and defragment it, or raise its \
     quota, and then run `etcdctl alarm disarm`"
)]
struct OutOfSpace;

pub(super) struct JsonGateway {
    endpoints: Vec<EtcdEndpoint>,
    /// The index of the last to answer, which is asked first.
    preferred: AtomicUsize,
    /// For each, whether it was last found to be of another etcd cluster.
    shunned: Vec<AtomicBool>,
    pool: Pool,
}

impl JsonGateway {
    pub(super) fn new(endpoints: Vec<EtcdEndpoint>, tls: Option<Credentials>) -> Self {
        let shunned = endpoints.iter().map(|_| false.into()).collect();
        Self { endpoints, preferred: AtomicUsize::new(0), shunned, pool: Pool::new(tls) }
    }

    pub(super) fn endpoints(&self) -> &[EtcdEndpoint] {
        &self.endpoints
    }

    /// Keeps calls from the endpoint with this index, or lets them go there again.
    pub(super) fn shun(&self, index: usize, is_shunned: bool) {
        self.shunned[index].store(is_shunned, Relaxed);
    }

    /// Makes a request of every member, and returns the good replies, each with its index.
    pub(super) async fn ask_each<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
    ) -> Vec<(usize, T)> {
        let body = Bytes::from(request.to_string());
        let asks =
            self.endpoints.iter().map(|it| timeout(PATIENCE, self.post(it, path, body.clone())));
        let replies = join_all(asks).await.into_iter().enumerate();
        replies.filter_map(|(index, reply)| Some((index, reply.ok()?.ok()?))).collect()
    }

    /// Makes a request that is safe to repeat, and returns the first good reply.
    ///
    /// Members are asked in turn, without giving up on those already asked. One that fails is
    /// dropped. One that is silent is asked again, since it may have forwarded the request to a
    /// leader that has died.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
    ) -> Result<T, StoreError> {
        let (body, deadline) = (&Bytes::from(request.to_string()), Instant::now() + PATIENCE);
        let count = self.endpoints.len();
        let mut turns = (0..count).cycle().skip(self.preferred.load(Relaxed));
        let shunned =
            |it: &AtomicBool| it.load(Relaxed).then(|| "it is of another etcd cluster".into());
        let mut failures = Vec::from_iter(self.shunned.iter().map(shunned));
        let mut pending = FuturesUnordered::new();
        while Instant::now() < deadline {
            if let Some(index) = turns.by_ref().take(count).find(|&at| failures[at].is_none()) {
                let reply = self.post(&self.endpoints[index], path, body.clone());
                pending.push(async move { (index, reply.await) });
            }
            match timeout_at(deadline.min(Instant::now() + HEDGE_DELAY), pending.next()).await {
                Ok(Some((index, Ok(reply)))) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(reply);
                }
                // Its alarm is the whole cluster's.
                Ok(Some((_, Err(failure)))) if failure.is::<OutOfSpace>() => {
                    return Err(StoreError::Unavailable(failure.to_string()));
                }
                Ok(Some((index, Err(failure)))) => failures[index] = Some(root_cause(&*failure)),
                Ok(None) => break,
                Err(_silence) => {}
            }
        }
        Err(self.unavailable(failures))
    }

    async fn post<T: DeserializeOwned>(
        &self,
        endpoint: &EtcdEndpoint,
        path: &str,
        body: Bytes,
    ) -> Result<T, Failure> {
        let request = Request::post(format!("{endpoint}{path}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(body))?;
        let (head, body) = self.pool.client().request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
        if !head.status.is_success() {
            // The code for "too many requests" is the same.
            let error = serde_json::from_slice::<Value>(&body).unwrap_or_default();
            if error["message"] == "etcdserver: mvcc: database space exceeded" {
                return Err(OutOfSpace.into());
            }
            let text = String::from_utf8_lossy(&body);
            return Err(format!("{}: {:.200}", head.status, text.trim()).into());
        }
        serde_json::from_slice(&body)
            .map_err(|error| format!("its reply is not etcd's: {error}").into())
    }

    fn unavailable(&self, failures: Vec<Option<String>>) -> StoreError {
        let causes = self.endpoints.iter().zip(failures).map(|(endpoint, failure)| match failure {
            Some(failure) => format!("{endpoint}: {failure}"),
            None => format!("{endpoint}: no answer in {PATIENCE:?}"),
        });
        let causes = Vec::from_iter(causes).join("; ");
        StoreError::Unavailable(format!("{causes}; check that a majority of etcd's members is up"))
    }
}

/// Hyper's own errors say only which step failed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
