//! Work on a thread and a runtime of its own, as if in another process.

use std::thread;

use milonga_local::Doing;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// Starts `work` at once, and gives a future of its result. Dropping that abandons the work.
///
/// Every task that the work spawned ends with it, with no chance to tidy up.
pub(crate) fn apart<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    name: &str,
    work: F,
) -> Result<impl Future<Output = Result<T>> + use<T, F>> {
    let (abandon, (end, ended)) = (CancellationToken::new(), oneshot::channel());
    let guard = abandon.clone().drop_guard();
    // Nobody listens if the work was abandoned.
    let body = move || drop(end.send(run(work, &abandon)));
    thread::Builder::new().name(name.into()).spawn(body).doing("start a thread")?;
    Ok(async move {
        let _guard = guard;
        ended.await.map_err(|_| Error::Spoiled("one of its threads panicked".into()))?
    })
}

fn run<T>(work: impl Future<Output = Result<T>>, abandon: &CancellationToken) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ended = runtime.doing("start a runtime")?.block_on(abandon.run_until_cancelled(work));
    ended.unwrap_or(Err(Error::Interrupted))
}
