//! Clusters of a fixed shape.

use bytesize::MIB;
use milonga_client::{Client, Offset};
use milonga_local::{ClusterOptions, ClusterShape, DataDir, LocalCluster};
use milonga_protocol::wire::Address;

use super::{BINARY, LIMIT, SCRATCH, SUSPICION_TIMEOUT, connect};

const PAIR: ClusterShape =
    ClusterShape { chains: 1, copies: 2, spares: 0, drives: 1, drive_size: 64 * MIB, shards: 1 };

/// A mirrored pair.
pub(crate) fn one_thread() -> ClusterOptions {
    ClusterOptions {
        data_dir: DataDir::TemporaryIn(SCRATCH.into()),
        shape: PAIR,
        suspicion_timeout: Some(SUSPICION_TIMEOUT),
        ..ClusterOptions::new(BINARY)
    }
}

/// A mirrored pair that waits for a paused server.
pub(crate) fn patient() -> ClusterOptions {
    ClusterOptions { suspicion_timeout: Some(LIMIT), ..one_thread() }
}

/// A mirrored pair whose requests cross cores to reach their shards.
pub(crate) fn eight_threads() -> ClusterOptions {
    let shape = ClusterShape { shards: 3, drive_size: 3 * 48 * MIB, ..PAIR };
    ClusterOptions { shape, threads: 8, ..one_thread() }
}

/// Two chains of three copies, on nodes that have a drive in each.
pub(crate) fn wide() -> ClusterOptions {
    let shape = ClusterShape { copies: 3, drives: 2, ..PAIR };
    ClusterOptions { shape, threads: 8, stripe: Some(4), ..one_thread() }
}

pub(crate) async fn start(options: ClusterOptions) -> (LocalCluster, Client) {
    let cluster = LocalCluster::start(options).await.unwrap();
    let client = connect(&cluster.endpoint()).await;
    (cluster, client)
}

/// The nodes of the chain that has offset 0, head first.
pub(crate) async fn first_chain(cluster: &LocalCluster) -> Vec<Address> {
    let layout = cluster.ready().await.unwrap();
    let units = &layout.share_of(Offset(0)).unwrap().chain.units;
    units.iter().map(|unit| layout.member(*unit).unwrap().node.clone()).collect()
}

/// Makes a test on each shape of each `async fn(&mut LocalCluster, Client)`.
macro_rules! on_every_shape {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            $crate::support::on_every_shape!($test: one_thread, eight_threads, wide);
        })+
    };
    ($test:ident: $($shape:ident),+) => {
        $(#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
        async fn $shape() {
            let (mut cluster, client) = $crate::support::start($crate::support::$shape()).await;
            super::$test(&mut cluster, client).await;
        })+
    };
}
pub(crate) use on_every_shape;
