//! Killing, restarting and pausing servers.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::pin::pin;
use std::time::Duration;

use milonga_control::ClusterFile;
use milonga_node::inspect;
use milonga_server::reactor::Drive;
use milonga_testkit::{Cluster, Options};
use tokio::time::timeout;

use crate::{Result, log};

#[tokio::test]
async fn a_new_cluster_survives_the_kill_of_any_one_server() -> Result {
    for victim in 0..5 {
        let cluster = Cluster::start()?;
        let (client, server) = (cluster.client().await?, &cluster.servers()[victim]);
        client.append("before").await?;
        server.kill();
        let refusal = TcpStream::connect(server.address()).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
        client.append("after").await?;
        assert_eq!(log(&client).await?, "before after", "without {server}");
    }
    Ok(())
}

#[tokio::test]
async fn each_server_in_turn_is_killed_and_taken_back() -> Result {
    let cluster = Cluster::start()?;
    let client = cluster.client().await?;
    for (number, server) in cluster.servers().iter().enumerate() {
        server.kill();
        client.append(number.to_string()).await?;
        server.restart()?;
        cluster.healthy().await?;
    }
    assert_eq!(log(&client).await?, "0 1 2 3 4");
    Ok(())
}

#[tokio::test]
async fn killed_nodes_have_crashed_and_recover_what_they_acknowledged() -> Result {
    let cluster = Cluster::start_with(Options::default().spares(0))?;
    cluster.client().await?.append("kept").await?;
    // The sequencers go first. A controller that saw one node go would seal the other.
    cluster.servers().iter().for_each(|server| server.kill());
    for node in ClusterFile::load(cluster.cluster_file())?.nodes {
        let drive = Drive::open(&node.drives[0], Duration::from_secs(3))?;
        assert!(inspect(&drive)?.shards[0].in_doubt, "{} stopped cleanly", node.address);
    }
    cluster.servers().iter().rev().try_for_each(|server| server.restart())?;
    cluster.healthy().await?;
    assert_eq!(log(&cluster.client().await?).await?, "kept");
    Ok(())
}

#[tokio::test]
async fn a_paused_server_answers_only_once_it_is_resumed() -> Result {
    let cluster =
        Cluster::start_with(Options::default().suspicion_timeout(Duration::from_secs(60)))?;
    let client = cluster.client().await?;
    for server in [cluster.active_sequencer().await?, &cluster.nodes()[0]] {
        server.pause();
        TcpStream::connect(server.address())?;
        let mut append = pin!(client.append("late"));
        assert!(timeout(Duration::from_millis(100), &mut append).await.is_err(), "{server}");
        server.resume();
        append.await?;
    }
    assert_eq!(log(&client).await?, "late late");
    Ok(())
}

#[tokio::test]
async fn a_sequencer_that_stays_paused_is_replaced() -> Result {
    let cluster = Cluster::start()?;
    let (client, first) = (cluster.client().await?, cluster.active_sequencer().await?);
    first.pause();
    client.append("meanwhile").await?;
    assert_ne!(cluster.active_sequencer().await?.address(), first.address());
    first.resume();
    cluster.healthy().await?;
    assert_eq!(log(&client).await?, "meanwhile");
    Ok(())
}
