//! `milonga zk import`, from a real ZooKeeper.

use milonga_objects::namespace::{Grant, Identity, Refusal, Rights};
use milonga_zookeeper::protocol::{Put, op};

use super::calls::{Calls, EPHEMERAL, PERSISTENT, SEQUENTIAL, first};
use super::{Server, Site};
use crate::support::noise;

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
    // The copy that failed has left nothing in the way.
    source.create("/org/app/brief", b"", PERSISTENT).ok().await;
    let first_copy = cli.run(&import).await;
    first_copy.fails(0, "any container and TTL nodes are now persistent");
    assert_eq!(first_copy.json()["nodes"], 605);
    source.delete("/org/app/brief").ok().await;
    cli.run(&import).await.fails(3, "already has /org/app; to replace it, add --overwrite");
    let report = cli.run(&format!("{import} --overwrite")).await.json();
    assert_eq!((&report["nodes"], &report["ephemerals"]), (&603.into(), &1.into()));

    let gateway = site.gateway("").await;
    let mut copy = gateway.client().await;
    assert_eq!(
        copy.read(op::GET_DATA, "/org/app/secret", false).reply().await.code,
        Refusal::NoAuth.into()
    );
    for path in ["/org/other", "/org/app/brief"] {
        assert_eq!(copy.read(op::EXISTS, path, false).reply().await.code, Refusal::NoNode.into());
    }
    assert!(copy.session.zxid > source.session.zxid);
    source.delete("/org/app/queue/worker").ok().await;
    let mut found = Vec::new();
    for client in [&mut source, &mut copy] {
        client.log_in("ana:secret").ok().await;
        let mut said = Vec::new();
        for path in paths[1..4].iter().chain(&["/org/app/secret", "/org/app/queue/n-0000000007"]) {
            client.read(op::GET_DATA, path, false).send(op::GET_ACL, |out| out.text(path));
            for _ in 0..2 {
                // A stat ends in its pzxid, and the copy never saw the queue's worker go.
                let body = client.ok().await;
                said.push(
                    body[..body.len() - if path.ends_with("queue") { 8 } else { 0 }].to_vec(),
                );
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

#[tokio::test]
async fn a_node_that_is_larger_than_an_entry_arrives_and_one_over_the_limit_stops_all() {
    let flags = ["-Djute.maxbuffer=20000000".into()];
    let (site, zookeeper) = tokio::join!(Site::start(), Server::zookeeper_with(&flags));
    let (mut source, large) = (zookeeper.client().await, noise(1, 5 << 20));
    for (path, data) in [("/a", &large[..]), ("/a/b", &vec![7; 16 << 20])] {
        source.create(path, data, PERSISTENT).ok().await;
    }
    let import = format!("zk import {}/a", zookeeper.address);
    site.cli.run(&import).await.fails(3, r#"cannot import "/a/b": it has 16777220 bytes"#);
    source.delete("/a/b").ok().await;
    site.cli.run(&import).await.ok();
    let gateway = site.gateway("").await;
    assert!(first(&gateway.client().await.read(op::GET_DATA, "/a", false).ok().await) == large);
    site.cli.run("zk export --data-dir out").await.fails(0, "-Djute.maxbuffer");
}

#[tokio::test]
async fn a_server_that_requires_sasl_is_copied_with_a_password() {
    let site = Site::start().await;
    let jaas = site.cli.0.with_file_name("jaas.conf");
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule required";
    std::fs::write(&jaas, format!(r#"Server {{ {module} user_kafka="a:b"; }};"#)).unwrap();
    let zookeeper = Server::zookeeper_with(&[
        format!("-Djava.security.auth.login.config={}", jaas.display()),
        "-Dzookeeper.authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider"
            .into(),
        "-Dzookeeper.sessionRequireClientSASLAuth=true".into(),
        "-Dzookeeper.fips-mode=false".into(),
    ])
    .await;
    let (cli, import) = (&site.cli, format!("zk import {}", zookeeper.address));
    cli.run(&import).await.fails(3, "give others with --auth or --sasl");
    cli.run(&format!("{import} --sasl kafka:wrong")).await.fails(3, "nothing was imported");
    assert!(
        cli.run(&format!("{import} --sasl kafka:a:b")).await.ok().starts_with("copied 1 node ")
    );
}
