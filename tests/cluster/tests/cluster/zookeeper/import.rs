//! `milonga zk import`, from a real ZooKeeper.

use milonga_objects::namespace::{Grant, Identity, Refusal, Rights};
use milonga_zookeeper::protocol::{Put, op};

use super::calls::{Calls, EPHEMERAL, PERSISTENT, SEQUENTIAL, first};
use super::{Server, Site};
use crate::support::noise;

/// The bytes of a stat.
const STAT: usize = 68;

#[tokio::test]
async fn a_subtree_arrives_with_its_data_acls_and_counters() {
    let (site, zookeeper) = tokio::join!(Site::start(), Server::zookeeper());
    let mut source = zookeeper.client().await;
    let secret = [Grant { rights: Rights::ALL, to: Identity::digest("ana:secret") }];
    let paths = ["/org", "/org/app", "/org/app/queue", "/org/app/big", "/org/other"];
    for path in paths {
        source.create(path, path.as_bytes(), PERSISTENT).ok().await;
    }
    for _ in 0..600 {
        source.create("/org/app/queue/n-", b"", SEQUENTIAL).ok().await;
    }
    source.delete("/org/app/queue/n-0000000599").ok().await;
    source.set("/org/app/big", &noise(0, 900_000)).ok().await;
    source.create("/org/app/queue/worker", b"", EPHEMERAL).ok().await;
    source.send(op::CREATE, |out| {
        out.text("/org/app/secret").buffer(None).acl(&secret).int(PERSISTENT)
    });
    source.ok().await;

    let (cli, from) = (&site.cli, &zookeeper.address);
    cli.run(&format!("zk import {from}/nothing")).await.fails(1, "no node /nothing");
    cli.run(&format!("zk import {from}/zookeeper")).await.fails(2, "is not copied");
    cli.run(&format!("zk import {from}/org/app"))
        .await
        .fails(3, "/org/app/secret; give others with --auth");
    let import = format!("zk import {from}/org/app/ --auth ana:secret --json");
    cli.run(&import).await.fails(3, "already has /org/app; to replace it, add --overwrite");
    let report = cli.run(&format!("{import} --overwrite")).await.json();
    assert_eq!((&report["nodes"], &report["ephemerals"]), (&603.into(), &1.into()));

    let gateway = site.gateway("").await;
    let mut copy = gateway.client().await;
    assert_eq!(
        copy.read(op::GET_DATA, "/org/app/secret", false).reply().await.code,
        Refusal::NoAuth.into()
    );
    assert_eq!(
        copy.read(op::EXISTS, "/org/other", false).reply().await.code,
        Refusal::NoNode.into()
    );
    assert!(copy.session.zxid > source.session.zxid);
    source.delete("/org/app/queue/worker").ok().await;
    let mut found = Vec::new();
    for client in [&mut source, &mut copy] {
        client.log_in("ana:secret").ok().await;
        let mut said = Vec::new();
        for path in paths[1..4].iter().chain(&["/org/app/secret", "/org/app/queue/n-0000000007"]) {
            client.read(op::GET_DATA, path, false).send(op::GET_ACL, |out| out.text(path));
            for _ in 0..2 {
                // All but the zxids, which are the first two numbers of a stat and its last.
                let body = client.ok().await;
                let (front, stat) = body.split_at(body.len() - STAT);
                said.push([front, &stat[16..STAT - 8]].concat());
            }
        }
        said.push(first(&client.create("/org/app/queue/n-", b"", SEQUENTIAL).ok().await).into());
        found.push(said);
    }
    assert!(found[0] == found[1], "the copy differs");
    assert_eq!(found[1].last().unwrap(), b"/org/app/queue/n-0000000601");

    let all = format!("zk import {from} --auth ana:secret --namespace all");
    assert!(cli.run(&all).await.ok().starts_with("copied 607 nodes"));
}
