//! What the examples of failures share.

use std::thread::{self, JoinHandle};

use milonga_objects::Runtime;

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Stands for a process: a thread with connections and an executor of its own. Blocking the thread
/// is a pause, in which nothing is renewed. Returning is a kill, since nothing is closed.
pub(crate) fn process<T: Send + 'static>(
    servers: &str,
    life: impl AsyncFnOnce(Runtime) -> Result<T, Failure> + Send + 'static,
) -> JoinHandle<Result<T, Failure>> {
    let servers = servers.to_owned();
    thread::spawn(move || {
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        executor.block_on(async { life(Runtime::connect(servers).await?).await })
    })
}

pub(crate) async fn ended<T: Send + 'static>(
    process: JoinHandle<Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(|| process.join().expect("the process does not panic")).await?
}

pub(crate) fn servers() -> String {
    std::env::args().nth(1).unwrap_or("127.0.0.1:7400".into())
}
