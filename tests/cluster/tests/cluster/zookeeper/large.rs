//! Requests above ZooKeeper's usual limit.

use milonga_objects::Namespace;
use milonga_objects::namespace::Grant;
use milonga_zookeeper::REQUEST_LIMITS;
use milonga_zookeeper::protocol::{Code, Put, op};

use super::Site;
use super::calls::{Calls, PERSISTENT, first};
use crate::support::{bounded, eventually, noise, one_thread};

const MOST: usize = *REQUEST_LIMITS.end();
/// What a request to set `/big` takes besides the data.
const SET_BYTES: usize = 24;

async fn roomy_site() -> Site {
    let mut options = one_thread();
    options.shape.drive_size = 256 << 20;
    Site::start_with(options).await
}

#[tokio::test]
async fn the_largest_node_is_stored_and_any_gateway_serves_it() {
    let site = roomy_site().await;
    site.cli.run(&format!("zk --max-request-size {}", MOST + 1)).await.fails(2, "to 4064KiB");
    let (raised, usual) =
        tokio::join!(site.gateway("--max-request-size 4064KiB"), site.gateway(""));
    let (mut writer, data) = (raised.client().await, noise(0, MOST - SET_BYTES));
    writer.create("/big", b"", PERSISTENT).set("/big", &data).ok().await;
    writer.ok().await;
    for (gateway, size) in [(&raised, data.len() + 1), (&usual, (1 << 20) - SET_BYTES)] {
        let mut client = gateway.client().await;
        assert!(bounded("the end", client.set("/big", &vec![0; size]).receive()).await.is_err());
    }

    // Together the replies are far over the window of a gateway with the usual limit.
    let mut reader = usual.client().await;
    for _ in 0..12 {
        reader.sync().read(op::GET_DATA, "/big", false);
    }
    for _ in 0..12 {
        reader.ok().await;
        assert!(first(&reader.ok().await) == data);
    }

    let tree: Namespace = site.runtime().await.open("zookeeper").await.unwrap();
    tree.handle().checkpoint().await.unwrap();
    let restored = site.gateway("").await;
    assert!(first(&restored.client().await.read(op::GET_DATA, "/big", false).ok().await) == data);
}

#[tokio::test]
async fn the_longest_path_is_swept_and_a_multi_that_outgrows_an_entry_harms_nobody() {
    let site = roomy_site().await;
    let gateway =
        site.gateway("--max-request-size 4064KiB --sweep-interval 100ms --log-timeout 5m").await;
    let (mut client, mut greedy) = (gateway.client().await, gateway.client().await);
    greedy.send(op::MULTI, |out| {
        let delete = |out, _| Vec::int(out, op::DELETE).flag(false).int(-1).text("/a").int(-1);
        (0..MOST / 20).fold(out, delete).int(-1).flag(true).int(-1)
    });
    assert!(bounded("the end", greedy.receive()).await.is_err());

    // One sweep may find both due, and no entry holds both paths.
    let paths =
        [("a", 60 << 10), ("b", MOST - 100)].map(|(name, size)| format!("/{}", name.repeat(size)));
    for path in &paths {
        client.send(op::CREATE_TTL, |out| {
            out.text(path).buffer(None).acl(&Grant::open()).int(5).long(1)
        });
    }
    for _ in &paths {
        client.ok().await;
    }
    eventually(async || match client.read(op::EXISTS, &paths[1], false).reply().await.code {
        Code::OK => Err("it is still there"),
        _ => Ok(()),
    })
    .await;
    client.create("/after", b"", PERSISTENT).ok().await;
}
