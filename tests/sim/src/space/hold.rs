//! What a backup asks of the sequencers while it runs.

use std::time::Duration;

use futures_util::future::join_all;
use milonga_protocol::wire::SpaceOp;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;

const TERM: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);

/// Has objects keep their history, until it is dropped.
#[must_use]
pub struct Hold(JoinHandle<()>);

impl Hold {
    /// Starts to renew a hold at every sequencer.
    pub fn start(cluster: &Cluster) -> Self {
        let sequencers = Vec::from_iter(cluster.sequencers().iter().map(|it| cluster.peer(*it)));
        Self(spawn_local(async move {
            loop {
                let holds = sequencers.iter().map(|it| it.space(SpaceOp::Hold(TERM.into())));
                let _ = timeout(RENEWAL, join_all(holds)).await;
                sleep(RENEWAL).await;
            }
        }))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.abort();
    }
}
