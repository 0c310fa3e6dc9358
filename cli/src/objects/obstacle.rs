//! Why `queue work` and `lock run` are held up. Their calls on leases outlast any failure of the
//! log, so without this they would wait in silence.

use std::time::Duration;

use milonga_client::{Client, Error as LogError, Fullness};
use milonga_objects::Runtime;
use tokio::time::{sleep, timeout};

use crate::{full, output};

/// Between looks at a cluster that seems well.
const POLL: Duration = Duration::from_secs(3);
/// A look that takes longer finds the cluster silent.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time between warnings.
const QUIET: Duration = Duration::from_secs(30);

/// Runs `work`, and meanwhile warns of whatever holds up the `calls` that it makes.
pub(super) async fn report_during<T>(
    runtime: &Runtime,
    calls: &str,
    work: impl Future<Output = T>,
) -> T {
    let client = runtime.client();
    // A process that only waits appends nothing, and so has no append that fails.
    let poll = async || loop {
        sleep(POLL).await;
        if let Some(obstacle) = find(client).await {
            return obstacle;
        }
    };
    let report = async {
        loop {
            let obstacle = tokio::select! {
                failure = runtime.next_failure() => failure.to_string(),
                obstacle = poll() => obstacle,
            };
            let warning = format!("warning: {calls} may be held up: {obstacle}");
            output::note(full::explain(warning, client).await);
            sleep(QUIET).await;
        }
    };
    tokio::select! {
        biased;
        ended = work => ended,
        never = report => never,
    }
}

/// What would keep a renewal out of the log, as far as reading can tell.
pub(super) async fn find(client: &Client) -> Option<String> {
    match timeout(PATIENCE, async { tokio::try_join!(client.space(), client.check()) }).await {
        Ok(Ok((space, _))) if space.fullness < Fullness::Critical => None,
        Ok(Ok(_)) => Some(LogError::Full.to_string()),
        Ok(Err(error)) => Some(error.to_string()),
        Err(_) => Some("the cluster does not answer; see `milonga status`".into()),
    }
}
