//! A cluster that is soon full, its clients, and the sign that it has room again.

use std::cell::Cell;
use std::time::Duration;

use milonga_client::StreamId;
use milonga_node::Geometry;
use milonga_objects::Counter;
use milonga_runtime::{Config, Error};

use super::Failed;
use crate::cluster::{Cluster, Shape};
use crate::objects::Process;
use crate::objects::clients::persist;

/// Long enough for a log that has just filled to make its refusal final.
const TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_ENTRY: u64 = 32 << 10;

/// `chains` pairs of nodes, with keepers. Each drive has 7 MiB for entries, and the log's reserve is
/// a few of its zones.
pub fn cramped(chains: usize) -> Shape {
    let shape = Shape::mirrored(chains);
    let geometry = Geometry { shards: 1, zones: 31, zone_bytes: 256 << 10, ..shape.geometry };
    Shape { geometry, has_keepers: true, ..shape }
}

/// A new client. It keeps no view without a handle, so that an object can be left with no host.
pub async fn start(cluster: &Cluster) -> Result<Process, Error> {
    start_with(cluster, Config::default()).await
}

/// A new client that writes no checkpoints, so that its reads do nothing for the log.
pub(super) async fn start_reader(cluster: &Cluster) -> Result<Process, Error> {
    start_with(cluster, Config::default().checkpoint_after(u64::MAX)).await
}

async fn start_with(cluster: &Cluster, config: Config) -> Result<Process, Error> {
    Process::start(cluster, |log| log.timeout(TIMEOUT), config.keep_views_for(Duration::ZERO)).await
}

/// Whether, within 30 s, the log takes a new object and entries for a sixteenth of its capacity.
pub async fn writes_come_back(cluster: &Cluster) -> bool {
    let written = Cell::new(0);
    let write = async || {
        let process = start(cluster).await?;
        let (client, streams) = (process.client(), [StreamId::named("probe")]);
        process.open::<Counter>("probe").await?.add(1).await?;
        while written.get() <= client.space().await?.capacity / 16 {
            client.multiappend(&streams, vec![0; PROBE_ENTRY as usize]).await?;
            written.set(written.get() + PROBE_ENTRY);
        }
        Ok::<_, Failed>(())
    };
    persist("a write after letting go", write).await
}
