//! Drives that fill up, and space that trims give back.

use futures_util::future::join_all;
use milonga_client::{Client, Error, Offset, Slot};
use milonga_local::LocalCluster;

use crate::support::{Cli, eventually, noise, on_every_shape};

const ENTRY: usize = 256 << 10;
const BATCH: u64 = 16;

on_every_shape!(trimmed_space_is_used_again, a_full_log_refuses_appends_until_it_is_trimmed);

/// More entries than the drives could hold if they held nothing else.
fn capacity(cluster: &LocalCluster) -> u64 {
    let shape = cluster.options().shape;
    (shape.chains * shape.drives) as u64 * shape.drive_size / ENTRY as u64
}

async fn assert_holds(client: &Client, offset: Offset, seed: u64) {
    assert!(client.read(offset).await.unwrap() == Slot::Data(noise(seed, ENTRY)), "{offset}");
}

async fn trimmed_space_is_used_again(cluster: &mut LocalCluster, client: Client) {
    for first in (0..3 * capacity(cluster)).step_by(BATCH as usize) {
        let seeds = first..first + BATCH;
        let appends = seeds.clone().map(|seed| client.append(noise(seed, ENTRY)));
        let offsets: Vec<_> = join_all(appends).await.into_iter().map(Result::unwrap).collect();
        client.trim(*offsets.iter().min().unwrap()).await.unwrap();
        join_all(offsets.iter().zip(seeds).map(|(at, seed)| assert_holds(&client, *at, seed)))
            .await;
    }
}

async fn a_full_log_refuses_appends_until_it_is_trimmed(
    cluster: &mut LocalCluster,
    client: Client,
) {
    let mut offsets = Vec::new();
    let refusal = loop {
        match client.append(noise(offsets.len() as u64, ENTRY)).await {
            Ok(offset) => offsets.push(offset),
            Err(refusal) => break refusal,
        }
        assert!(offsets.len() as u64 <= capacity(cluster), "the drives never filled up");
    };
    assert_eq!(refusal, Error::Full);
    // A drive is full once any shard is, and here a few runs of offsets fill one.
    let one_shard = capacity(cluster) / cluster.options().shape.shards as u64;
    assert!(offsets.len() as u64 > one_shard / 4, "full after {} entries", offsets.len());
    let cli = Cli(cluster.cluster_file_path());
    cli.feed("log append", noise(0, ENTRY)).await.fails(3, "the log is full");
    for (seed, offset) in (0..).zip(&offsets) {
        assert_holds(&client, *offset, seed).await;
    }

    let last = offsets.pop().unwrap();
    client.trim(last).await.unwrap();
    let next = eventually(async || client.append(noise(0, ENTRY)).await).await;
    assert_holds(&client, last, offsets.len() as u64).await;
    assert_holds(&client, next, 0).await;
}
