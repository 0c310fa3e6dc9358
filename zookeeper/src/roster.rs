//! The list of a cluster's gateways, which is a map in its log.

use std::time::Duration;

use futures_util::future::join_all;
use milonga_objects::{Error, Map, Runtime};
use tokio::time::timeout;

use crate::{client, words};

/// The map from each gateway's address to its namespace.
pub const NAME: &str = "zk-gateways";
const PROBE_TIME: Duration = Duration::from_secs(1);

type Roster = Map<String, String>;

/// Puts a gateway on the list.
pub async fn enter(runtime: &Runtime, address: &str, namespace: &str) -> Result<(), Error> {
    runtime.open::<Roster>(NAME).await?.put(address, namespace).await.map(drop)
}

/// Takes a gateway off it. One that is killed stays, and shows as down.
pub async fn leave(runtime: &Runtime, address: &str) -> Result<(), Error> {
    runtime.open::<Roster>(NAME).await?.delete(address).await.map(drop)
}

/// The address of every gateway.
pub async fn list(runtime: &Runtime) -> Result<Vec<String>, Error> {
    match runtime.open_existing::<Roster>(NAME).await {
        Ok(roster) => Ok(roster.range(..).await?.into_iter().map(|(address, _)| address).collect()),
        Err(Error::NotFound(_)) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// The process id of each of these gateways that answers.
pub async fn probe(addresses: &[String]) -> Vec<Option<u32>> {
    let pid = async |address: &String| {
        let environment =
            timeout(PROBE_TIME, client::four_letters(address, "envi")).await.ok()?.ok()?;
        environment.lines().find_map(|line| line.strip_prefix(words::PID)?.parse().ok())
    };
    join_all(addresses.iter().map(pid)).await
}
