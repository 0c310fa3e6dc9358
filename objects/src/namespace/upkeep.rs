//! What somebody must do for a namespace: expire sessions, and sweep container and TTL nodes.

use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_runtime::Handle;
use tokio::time::sleep;

use super::attachment::grace;
use super::txn::{Txn, TxnKind, wall_clock};
use super::{Error, Namespace, NamespaceView, Nodes};
use crate::lease::{LeaseId, expire_after, is_transient};

/// The bytes of a sweep's paths, unless it has only one. The rest follow at once.
const SWEEP_BYTES: usize = 64 << 10;

type HeardWithin<'a> = &'a (dyn Fn(&NamespaceView, LeaseId) -> Option<Duration> + Sync);

/// Expires each session once its whole timeout has passed since it can last have been heard from.
///
/// That is a [`grace`] after its last renewal, unless `heard_within` knows a shorter time.
pub(super) async fn expire_sessions(
    namespace: &Handle<NamespaceView>,
    heard_within: HeardWithin<'_>,
) -> Error {
    let term = |view: &NamespaceView, session, timeout| {
        timeout + grace(timeout).min(heard_within(view, session).unwrap_or(Duration::MAX))
    };
    expire_after(namespace, term).await.into()
}

impl Namespace {
    /// Expires sessions as they run out, and at this interval deletes the container and TTL nodes
    /// that are due, for as long as it is polled. Gateways do this, and any number of processes
    /// may. It outlasts failures of the log.
    pub async fn upkeep(&self, sweep_interval: Duration) -> Error {
        self.upkeep_for_clients(sweep_interval, |_, _| None).await
    }

    /// [`Namespace::upkeep`], for a [server](super::server), which need not allow its own clients a
    /// whole [`grace`]. For a session that is attached to it, `heard_within` says how long after
    /// the last renewal its client was last heard from, at most. For any other it gives none.
    pub async fn upkeep_for_clients(
        &self,
        sweep_interval: Duration,
        heard_within: impl Fn(&NamespaceView, LeaseId) -> Option<Duration> + Sync,
    ) -> Error {
        self.expire_and_sweep(sweep_interval, &heard_within).await
    }

    fn expire_and_sweep<'a>(
        &'a self,
        sweep_interval: Duration,
        heard_within: HeardWithin<'a>,
    ) -> BoxFuture<'a, Error> {
        Box::pin(async move {
            let sweeps = async {
                loop {
                    sleep(sweep_interval).await;
                    match self.sweep().await {
                        Err(Error::Runtime(error)) if is_transient(&error) => {}
                        Err(error) => return error,
                        Ok(()) => {}
                    }
                }
            };
            tokio::select! {
                biased;
                error = expire_sessions(&self.handle, heard_within) => error,
                error = sweeps => error,
            }
        })
    }

    /// A node that changes meanwhile stays.
    async fn sweep(&self) -> Result<(), Error> {
        let time = wall_clock();
        loop {
            let paths = self.handle.read(|view| first_due(view.nodes(), time)).await?;
            if paths.is_empty() {
                return Ok(());
            }
            self.handle.update(Txn(TxnKind::Sweep(time, paths))).await?;
        }
    }
}

fn first_due(nodes: &Nodes, time: i64) -> Vec<String> {
    let (mut paths, mut bytes) = (Vec::new(), 0);
    for path in nodes.due_at(time.cast_unsigned()) {
        bytes += path.len();
        if bytes > SWEEP_BYTES && !paths.is_empty() {
            break;
        }
        paths.push(path.to_owned());
    }
    paths
}
