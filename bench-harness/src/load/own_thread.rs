//! Work on a thread and a runtime of its own, as if in another process.

use std::thread;

use futures_util::future::BoxFuture;
use milonga_local::Doing;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// Starts `work` at once, and gives a future of its result. Dropping that abandons the work.
///
/// Every task that the work spawned ends with it, with no chance to tidy up.
pub(crate) fn on_own_thread<T: Send + 'static>(
    name: &str,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<BoxFuture<'static, Result<T>>> {
    on_own_runtime(name, None, work)
}

/// The same, but the tasks that it spawns run on a `pool` of so many threads, if there is one.
pub(super) fn on_own_runtime<T: Send + 'static>(
    name: &str,
    pool: Option<usize>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<BoxFuture<'static, Result<T>>> {
    let (send, result) = oneshot::channel();
    // Nobody listens if the work was abandoned.
    let ended = start(name, pool, Box::pin(async move { drop(send.send(work.await)) }))?;
    Ok(Box::pin(async move {
        ended.await?;
        result.await.unwrap_or(Err(Error::Interrupted))
    }))
}

/// The future that it gives ends once the work's runtime is gone.
fn start(
    name: &str,
    pool: Option<usize>,
    work: BoxFuture<'static, ()>,
) -> Result<BoxFuture<'static, Result<()>>> {
    let (abandon, (end, ended)) = (CancellationToken::new(), oneshot::channel());
    let guard = abandon.clone().drop_guard();
    let body = move || {
        let runtime = match pool {
            Some(threads) => {
                Builder::new_multi_thread().worker_threads(threads).enable_all().build()
            }
            None => Builder::new_current_thread().enable_all().build(),
        };
        let ran = runtime.map(|runtime| _ = runtime.block_on(abandon.run_until_cancelled(work)));
        drop(end.send(ran.doing("start a runtime").map_err(Error::from)));
    };
    thread::Builder::new().name(name.into()).spawn(body).doing("start a thread")?;
    Ok(Box::pin(async move {
        let _guard = guard;
        ended.await.map_err(|_| Error::Spoiled("one of its threads panicked".into()))?
    }))
}
