//! What somebody must do for a namespace: expire sessions, and sweep container and TTL nodes.

use std::time::Duration;

use tokio::time::sleep;

use super::record::{Update, wall_clock};
use super::{Error, Namespace, Nodes};
use crate::lease::{expire_overdue, is_passing};

/// A sweep takes no more paths once they have this many bytes. The rest follow at once.
const SWEEP_BYTES: usize = 64 << 10;

impl Namespace {
    /// Expires sessions as they run out, and at this interval deletes the container and TTL nodes
    /// that are due, for as long as it is polled. Gateways do this, and any number of processes
    /// may. It outlasts failures of the log.
    pub async fn upkeep(&self, sweep_interval: Duration) -> Error {
        let sweeps = async {
            loop {
                sleep(sweep_interval).await;
                match self.sweep().await {
                    Err(Error::Runtime(error)) if is_passing(&error) => {}
                    Err(error) => return error,
                    Ok(()) => {}
                }
            }
        };
        tokio::select! {
            biased;
            error = expire_overdue(&self.handle) => error.into(),
            error = sweeps => error,
        }
    }

    /// A node that changes meanwhile stays.
    async fn sweep(&self) -> Result<(), Error> {
        let time = wall_clock();
        loop {
            let paths = self.handle.read(|view| first_due(view.nodes(), time)).await?;
            if paths.is_empty() {
                return Ok(());
            }
            self.handle.update(Update::Sweep(time, paths)).await?;
        }
    }
}

fn first_due(nodes: &Nodes, time: i64) -> Vec<String> {
    let (mut paths, mut bytes) = (Vec::new(), 0);
    for path in nodes.due_at(time.cast_unsigned()) {
        paths.push(path.to_owned());
        bytes += path.len();
        if bytes >= SWEEP_BYTES {
            break;
        }
    }
    paths
}
