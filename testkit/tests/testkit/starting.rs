//! Starting a cluster, and reaching it.

use std::time::{Duration, Instant};

use milonga_client::Client;
use milonga_objects::Counter;
use milonga_testkit::{Cluster, Options};

use crate::{Result, log};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_task_can_start_use_and_drop_a_cluster() -> Result {
    tokio::spawn(async {
        let cluster = Cluster::start()?;
        let (first, second) = (cluster.runtime().await?, cluster.runtime().await?);
        first.open::<Counter>("cups").await?.add(3).await?;
        assert_eq!(second.open::<Counter>("cups").await?.get().await?, 3);
        cluster.active_sequencer().await?.pause();
        Ok(())
    })
    .await?
}

#[test]
fn a_cluster_needs_no_runtime_and_outlasts_those_that_use_it() -> Result {
    let cluster = Cluster::start_with(Options::default().copies(1).spares(0))?;
    assert_eq!((cluster.sequencers().len(), cluster.nodes().len()), (2, 1));
    for expected in ["tea", "tea tea"] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(Client::connect(cluster.addresses()))?;
        runtime.block_on(client.append("tea"))?;
        assert_eq!(runtime.block_on(log(&client))?, expected);
    }
    Ok(())
}

#[test]
fn settings_that_cannot_work_are_named() {
    for (options, named) in [
        (Options::default().copies(0), "copies must be from 1"),
        (Options::default().spares(usize::MAX), "ask for fewer"),
        (Options::default().drive_size(1 << 20), "needs 48 MiB"),
        (Options::default().suspicion_timeout(Duration::ZERO), "at least"),
    ] {
        let error = format!("{:?}", Cluster::start_with(options).unwrap_err());
        assert!(error.contains(named), "{error}");
    }
}

#[test]
#[ignore = "a measurement, which needs the machine to itself"]
fn time_to_start_and_to_drop() -> Result {
    let (mut starts, mut drops) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let began = Instant::now();
        let cluster = Cluster::start()?;
        let started = Instant::now();
        drop(cluster);
        drops.push(started.elapsed());
        starts.push(started - began);
    }
    starts.sort();
    drops.sort();
    println!("start: median {:.0?}, slowest {:.0?}", starts[10], starts[20]);
    println!("drop: median {:.0?}, slowest {:.0?}", drops[10], drops[20]);
    assert!(starts[10] < Duration::from_secs(1));
    Ok(())
}
