//! The kit's sequencers have keepers.

use std::time::Duration;

use milonga_client::StreamId;
use milonga_objects::{Retention, Streams};
use milonga_testkit::Cluster;
use tokio::time::{sleep, timeout};

use crate::Result;

#[tokio::test]
async fn retention_goes_on_when_a_keeper_is_paused_and_when_one_is_killed() -> Result {
    let (cluster, events) = (Cluster::start()?, StreamId::named("events"));
    let runtime = cluster.runtime().await?;
    Streams::new(&runtime).retain("events", Retention::FOREVER.with_size(4)).await?;
    let client = runtime.client();
    let overflow = async || {
        client.multiappend(&[events], "mate").await?;
        let last = client.multiappend(&[events], "cafe").await?;
        while client.streams(events..=events).await?[0].first < last {
            sleep(Duration::from_millis(20)).await;
        }
        Result::<()>::Ok(())
    };
    let limit = Duration::from_secs(30);

    let first = cluster.active_sequencer().await?;
    first.pause();
    timeout(limit, overflow()).await??;
    first.resume();
    cluster.healthy().await?;
    cluster.active_sequencer().await?.kill();
    timeout(limit, overflow()).await?
}
