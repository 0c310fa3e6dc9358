//! The runtime of a command that calls a cluster.

use crate::error::Error;

/// Runs a command on this thread, where it may block on its output. Connections and spawned calls
/// have a thread of their own, so a slow reader never makes them time out.
pub(crate) fn block_on<T>(command: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(|error| Error::not_done(format!("cannot start: {error}")))?;
    let result = runtime.block_on(command);
    // A read of standard input or a name lookup cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    result
}
