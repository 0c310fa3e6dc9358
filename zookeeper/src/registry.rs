//! The list of a cluster's gateways, which is a map in its log.

use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_objects::{Error, Map, Runtime};
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::Address;
use tokio::time::timeout;

use crate::{client, four_letter};

/// The map from each gateway's address to its namespace.
pub const NAME: &str = "zk-gateways";
const PROBE_TIME: Duration = Duration::from_secs(1);

type Registry = Map<String, String>;

/// Puts a gateway on the list.
pub async fn register(runtime: &Runtime, address: &str, namespace: &str) -> Result<(), Error> {
    runtime.open::<Registry>(NAME).await?.put(address, namespace).await.map(drop)
}

/// Takes a gateway off it. One that is killed stays, and shows as down.
pub(crate) async fn deregister(runtime: &Runtime, address: &str) -> Result<(), Error> {
    match runtime.open_existing::<Registry>(NAME).await {
        Err(Error::NotFound(_)) => Ok(()),
        registry => registry?.delete(address).await.map(drop),
    }
}

/// The address of every gateway. What is no address is left out.
pub fn list(runtime: &Runtime) -> BoxFuture<'_, Result<Vec<Address>, Error>> {
    Box::pin(async {
        let entries = match runtime.open_existing::<Registry>(NAME).await {
            Err(Error::NotFound(_)) => Vec::new(),
            registry => registry?.range(..).await?,
        };
        Ok(entries.iter().flat_map(|(address, _)| address.parse()).collect())
    })
}

/// What a gateway says of itself.
#[derive(Clone, Debug)]
pub struct GatewayInfo {
    /// Its process id.
    pub pid: u32,
    /// Its release.
    pub version: String,
    /// It does not serve while it has lost the log.
    pub is_serving: bool,
}

/// A gateway's report, if it answers.
///
/// The list does not say which gateways leave their port plain, and the question is no secret, so
/// one that fails over TLS is asked without.
pub async fn probe(dialer: &Dialer, address: &Address) -> Option<GatewayInfo> {
    let ask =
        async |dialer| timeout(PROBE_TIME, client::four_letters(dialer, address, "envi")).await;
    let plain = dialer.clone().with_tls(None);
    let environment = match ask(dialer).await.ok()? {
        Err(_) if dialer.tls.is_some() => ask(&plain).await.ok()?.ok()?,
        answer => answer.ok()?,
    };
    let field = |name| environment.lines().find_map(|line| line.strip_prefix(name));
    Some(GatewayInfo {
        pid: field(four_letter::PID)?.parse().ok()?,
        version: field(four_letter::RELEASE)?.into(),
        is_serving: field(four_letter::SERVING) != Some("false"),
    })
}
