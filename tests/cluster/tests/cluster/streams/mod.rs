//! Retention, consumers and lists of streams, through the library and the binary.

mod consumers;
mod listing;
mod retention;

use milonga_client::{Client, Offset, StreamId};
use milonga_local::{ClusterOptions, LocalCluster};
use milonga_objects::{Config, Runtime, Streams};
use serde_json::Value;

use crate::support::{Cli, LIMIT, eventually, noise, one_thread, start};

/// A cluster, and the ways to it.
struct World {
    cluster: LocalCluster,
    cli: Cli,
    client: Client,
    runtime: Runtime,
    streams: Streams,
}

impl World {
    async fn start() -> Self {
        Self::start_with(one_thread()).await
    }

    async fn start_with(options: ClusterOptions) -> Self {
        let (cluster, client) = start(options).await;
        let runtime = Runtime::new(client.clone(), Config::default().retry_for(LIMIT));
        let (cli, streams) = (Cli(cluster.cluster_file_path()), Streams::new(&runtime));
        Self { cluster, cli, client, runtime, streams }
    }

    /// Appends entries of one size, in order.
    async fn append(&self, streams: &[StreamId], count: u64, size: usize) -> Vec<Offset> {
        let mut offsets = Vec::new();
        for seed in 0..count {
            offsets.push(self.client.multiappend(streams, noise(seed, size)).await.unwrap());
        }
        offsets
    }

    async fn entries(&self, stream: StreamId) -> u64 {
        self.client.streams(stream..=stream).await.unwrap().first().map_or(0, |it| it.entries)
    }

    /// Waits until a stream has no more entries than this, and checks that it has no fewer.
    async fn until_entries(&self, stream: StreamId, count: u64) {
        let left = async || match self.entries(stream).await {
            left if left <= count => Ok(left),
            left => Err(left),
        };
        assert_eq!(eventually(left).await, count);
    }

    /// What `log streams --json` prints with these flags.
    async fn listed(&self, flags: &str) -> Vec<Value> {
        let printed = self.cli.run(&format!("log streams --json {flags}")).await.ok();
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Kills the active sequencer, and with it the keeper.
    async fn fail_over(&mut self) {
        let active = self.cluster.ready().await.unwrap().sequencer.clone().unwrap().address;
        self.cluster.server(&active).kill();
        self.cluster.ready().await.unwrap();
    }
}
