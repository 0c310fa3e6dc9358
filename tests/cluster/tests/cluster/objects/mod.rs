//! Objects and transactions, through the library and the binary.

mod busy;
mod columns;
mod commands;
mod examples;
mod following;
mod history;
mod indexes;
mod keys;
mod ledgers;
mod locks;
mod mistakes;
mod models;
mod queues;
mod remote;
mod scans;
mod transactions;
mod trims;
mod values;

use milonga_client::{Offset, Slot};
use milonga_local::LocalCluster;
use milonga_objects::{Config, Error, Runtime};

use crate::support::{Cli, LIMIT, connect, eventually, one_thread};

/// A mirrored pair, and the ways to it.
struct World {
    cluster: LocalCluster,
    cli: Cli,
}

impl World {
    async fn start() -> Self {
        let cluster = LocalCluster::start(one_thread()).await.unwrap();
        Self { cli: Cli(cluster.cluster_file_path()), cluster }
    }

    /// A runtime that shares nothing with any other, as that of another process.
    async fn runtime(&self) -> Runtime {
        self.runtime_with(Config::default()).await
    }

    async fn runtime_with(&self, config: Config) -> Runtime {
        Runtime::new(connect(&self.cluster.endpoint()).await, config.retry_for(LIMIT))
    }

    async fn is_trimmed(&self, offset: Offset) -> bool {
        connect(&self.cluster.endpoint()).await.read(offset).await.unwrap() == Slot::Trimmed
    }
}

async fn tail(cli: &Cli) -> u64 {
    cli.run("log check").await.ok().trim().parse().unwrap()
}

/// Repeats a write that found the log full, since compaction may lag on a busy machine.
async fn with_room<T>(write: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    eventually(async || match write().await {
        Err(full @ Error::Log(milonga_client::Error::Full)) => Err(full),
        result => Ok(result),
    })
    .await
}

/// Makes a test of each `async fn(&mut World) -> Result<(), Error>`, which fails if it hangs.
macro_rules! in_a_world {
    ($($test:ident),+ $(,)?) => {
        mod test {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                let mut world = $crate::objects::World::start().await;
                let test = Box::pin(super::$test(&mut world));
                // Longer than any one step may take, so that a step which hangs is named.
                let ended = tokio::time::timeout(2 * $crate::support::LIMIT, test).await;
                ended.expect("the test hangs").unwrap();
            })+
        }
    };
}
use in_a_world;

/// Checks that a call fails with this kind of error, and that its message has these words.
macro_rules! assert_fails {
    ($result:expr, $kind:pat $(, $words:expr)?) => {
        match $result.map(drop) {
            Err(_error @ $kind) => {
                $(assert!(_error.to_string().contains($words), "{_error}");)?
            }
            other => panic!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}
use assert_fails;
