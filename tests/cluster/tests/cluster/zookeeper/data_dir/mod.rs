//! `milonga zk import --data-dir` and `export`, with the files of real servers.
//!
//! `MILONGA_ZK_CLASSPATH` can name the jars of another release than Debian's.

mod home;
mod manual;

use std::collections::BTreeMap;

use futures_util::future::join_all;
use milonga_objects::Namespace;
use milonga_objects::lease::LeaseId;
use milonga_objects::namespace::import::{Import, ImportedNode, ImportedSession};
use milonga_objects::namespace::server::NamespaceView;
use milonga_objects::namespace::{Depth, Grant, Identity, Lifetime, Mode, Refusal};
use milonga_zookeeper::client::{ZkClient, ZkSession};
use milonga_zookeeper::protocol::{EVENT_XID, JuteReader, Put, op};

use self::home::{Home, SUPER, free_addresses};
use super::calls::{Calls, EPHEMERAL, PERSISTENT, SEQUENTIAL, event, first};
use super::requests::{CREDENTIALS, Requests};
use super::{LONG, Server, Site};
use crate::support::{Process, bounded, eventually, one_thread};

const CONTAINER: i32 = 4;
const TTL: i32 = 5;
const WRITES: [i32; 8] = [
    op::CREATE,
    op::CREATE2,
    op::CREATE_CONTAINER,
    op::CREATE_TTL,
    op::DELETE,
    op::SET_DATA,
    op::SET_ACL,
    op::MULTI,
];
const DAY: u64 = 86_400_000;

/// The replies to `getData` and `getACL`, for every node but the ensemble's list of its servers.
async fn whole_tree(client: &mut ZkClient) -> BTreeMap<String, [Vec<u8>; 2]> {
    client.log_in(SUPER).ok().await;
    client.sync().ok().await;
    let (mut tree, mut unvisited) = (BTreeMap::new(), vec!["/".to_owned()]);
    while let Some(path) = unvisited.pop() {
        client.read(op::GET_CHILDREN, &path, false).read(op::GET_DATA, &path, false);
        client.send(op::GET_ACL, |out| out.text(&path));
        let child =
            |it: &mut JuteReader| Ok(format!("{}/{}", path.trim_end_matches('/'), it.text()?));
        unvisited.extend(JuteReader(&client.ok().await).list(child).unwrap());
        unvisited.retain(|path| path != "/zookeeper/config");
        tree.insert(path, [client.ok().await, client.ok().await]);
    }
    tree
}

/// A gateway that is as [`Home::start`] makes a server.
async fn gateway(site: &Site, flags: &str) -> Server {
    let superuser = Identity::digest(SUPER).id;
    site.gateway(&format!("--super-digest {superuser} --sweep-interval 1h {flags}")).await
}

/// Has each client carry its session to this server.
async fn carry_on(clients: &mut [ZkClient], server: &Server) {
    for client in clients {
        *client = server.attach(client.session.clone()).await.expect("its session goes on");
    }
}

/// Made-up writes, many at a time so that snapshots are fuzzy. Some sessions end among them.
async fn churn(server: &Server, seed: u64, top: &str) -> Vec<ZkClient> {
    let random = fastrand::Rng::with_seed(seed);
    let mut requests = Requests { random, top: top.into(), create2_in_multi: true };
    let mut clients = Vec::new();
    for round in 0..8 {
        let mut client = server.client().await;
        client.log_in(CREDENTIALS[round % 2]).create(top, b"", PERSISTENT);
        client.create(&format!("{top}/mine-"), b"", EPHEMERAL | SEQUENTIAL);
        let all = std::iter::repeat_with(|| requests.next(false));
        for (code, body) in all.filter(|(code, _)| WRITES.contains(code)).take(250) {
            client.send(code, |out| (out.extend(body), out).1);
        }
        let is_closing = round % 2 == 0;
        let last = match is_closing {
            true => client.send(op::CLOSE_SESSION, |out| out),
            false => client.send(op::SYNC, |out| out.text("/")),
        };
        while client.reply().await.xid != last {}
        clients.extend((!is_closing).then_some(client));
    }
    clients
}

async fn lifetimes(site: &Site, namespace: &str) -> Vec<(String, Lifetime)> {
    let namespace: Namespace = site.runtime().await.open_existing(namespace).await.unwrap();
    let all =
        namespace.read(|it| it.subtree("/").map(|(path, it)| (path, it.lifetime())).collect());
    all.await.unwrap()
}

async fn in_and_back_out(host: u8, compression: &str) {
    let [address] = free_addresses(host);
    let old =
        Home::new(address, &format!("snapCount=100\nsnapshot.compression.method={compression}"));
    let (site, zookeeper) = tokio::join!(Site::start(), old.start());
    let mut clients = vec![zookeeper.client().await];
    let admin = &mut clients[0];
    let open = &Grant::open();
    admin.send(op::CREATE_CONTAINER, |out| out.text("/box").buffer(None).acl(open).int(CONTAINER));
    admin.send(op::CREATE_TTL, |out| out.text("/day").text("").acl(open).int(TTL).long(DAY as i64));
    admin.create("/zookeeper/quota/app", b"", PERSISTENT).set("/", b"root");
    admin.create("/lock", b"", EPHEMERAL).create("/long", &[7; 900_000], PERSISTENT);
    for _ in 0..6 {
        admin.ok().await;
    }
    clients.extend(churn(&zookeeper, host.into(), "/app").await);
    carry_on(&mut clients, &zookeeper).await;
    let tree = whole_tree(&mut clients[0]).await;
    eventually(async || old.files("snapshot").get(1).map(drop).ok_or("too few snapshots")).await;
    drop(zookeeper);
    assert!(old.files("snapshot")[1].to_str().unwrap().ends_with(compression));

    let report = site.cli.run(&format!("zk import {} --json", old.flags())).await.json();
    assert_eq!((&report["nodes"], &report["sessions"]), (&tree.len().into(), &5.into()));
    assert_eq!(report["zxid"], clients[0].session.zxid);
    let imported = lifetimes(&site, "zookeeper").await;
    for (path, lifetime) in [("/box", Lifetime::Container), ("/day", Lifetime::Ttl { millis: DAY })]
    {
        assert!(imported.contains(&(path.into(), lifetime)), "{imported:?}");
    }
    let gateway = gateway(&site, "").await;
    let wrong = ZkSession { password: vec![0; 16], ..clients[0].session.clone() };
    assert!(gateway.attach(wrong).await.is_none());
    carry_on(&mut clients, &gateway).await;
    assert_eq!(whole_tree(&mut clients[0]).await, tree);
    let counter = async |client: &mut ZkClient| {
        let path = client.create("/zookeeper/quota/app/", b"", SEQUENTIAL).ok().await;
        String::from_utf8_lossy(&first(&path)[21..]).parse::<u32>().unwrap()
    };
    assert_eq!(counter(&mut clients[0]).await, 0);

    let newcomers = churn(&gateway, 7, "/new").await;
    let tree = whole_tree(&mut clients[0]).await;
    drop(gateway);
    site.cli.run(&format!("zk export {}", old.flags())).await.fails(3, "is in the way");
    let new = Home::new(address, "");
    let export = site.cli.run(&format!("zk export {} --json", new.flags())).await;
    export.fails(0, "set extendedTypesEnabled=true");
    assert_eq!(
        (&export.json()["sessions"], &export.json()["lost_sessions"]),
        (&9.into(), &4.into())
    );
    let zookeeper = new.start().await;
    assert!(zookeeper.attach(newcomers[0].session.clone()).await.is_none());
    carry_on(&mut clients, &zookeeper).await;
    assert_eq!(whole_tree(&mut clients[0]).await, tree);
    assert_eq!(counter(&mut clients[0]).await, 1);
    drop(zookeeper);

    // Only files show lifetimes. These have ZooKeeper's digest of the tree that it was given.
    site.cli.run(&format!("zk import {} --namespace again", new.flags())).await.ok();
    let mut again = lifetimes(&site, "again").await;
    again.retain(|(path, _)| path != "/zookeeper/quota/app/0000000001");
    assert_eq!(again, lifetimes(&site, "zookeeper").await);
}

#[tokio::test]
async fn a_server_moves_in_and_back_out_with_its_sessions() {
    in_and_back_out(1, "").await;
}

#[tokio::test]
async fn so_does_one_with_gzip() {
    in_and_back_out(2, "gz").await;
}

#[tokio::test]
async fn so_does_one_with_snappy() {
    in_and_back_out(3, "snappy").await;
}

#[tokio::test]
async fn an_ensemble_starts_from_an_export_and_its_files_come_back() {
    let site = Site::start().await;
    let namespace: Namespace = site.runtime().await.open("zookeeper").await.unwrap();
    // As from a server whose id is 255. One with TTL nodes enabled cannot start with such an owner.
    let (id, timeout) = (LeaseId(0xff12_3456_789a_0000), LONG);
    let sessions = vec![ImportedSession { id, password: Some([0; 16]), timeout }];
    let import =
        Import { top: "/odd".into(), overwrite: false, zxid: 0x7_ffff_fff0, sessions, timeout };
    let (lifetime, owner) = (Lifetime::Ephemeral, Some(id));
    let node = ImportedNode { path: "/odd", lifetime, owner, ..ImportedNode::default() };
    namespace.import(&import, [node]).await.unwrap();
    let gateway = gateway(&site, "").await;
    churn(&gateway, 4, "/app").await;
    let mut client = gateway.client().await;
    let mut tree = whole_tree(&mut client).await;
    drop(gateway);

    let addresses: [_; 9] = free_addresses(4);
    let server =
        |id: usize| format!("server.{id}={}:{}\n", addresses[3 + id], addresses[6 + id].port());
    let homes = [0, 1, 2].map(|id| Home::new(addresses[id], &[0, 1, 2].map(server).concat()));
    for (id, home) in homes.iter().enumerate() {
        std::fs::write(home.data().join("myid"), id.to_string()).unwrap();
        site.cli.run(&format!("zk export {}", home.flags())).await.ok();
    }
    let servers = join_all(homes.iter().map(Home::start)).await;
    let (fresh, mut clients) = (ZkSession { id: 0, ..client.session }, Vec::new());
    tree.remove("/odd");
    for server in &servers {
        let mut client = server.attach(fresh.clone()).await.unwrap();
        let mut found = whole_tree(&mut client).await;
        assert!(found.remove("/odd").is_some());
        assert_eq!(found, tree);
        clients.push(client);
    }
    clients[2].create("/after", b"", EPHEMERAL).ok().await;
    let tree = whole_tree(&mut clients[1]).await;

    // A follower may answer before it has logged.
    let import = format!("zk import {} --overwrite --json", homes[1].flags());
    eventually(async || {
        let ran = site.cli.run(&import).await;
        let zxid = ran.succeeded().then(|| ran.json()["zxid"].as_i64().unwrap());
        if zxid >= Some(clients[1].session.zxid) { Ok(()) } else { Err((zxid, ran.stderr)) }
    })
    .await;
    drop(servers);
    let gateway = self::gateway(&site, "").await;
    carry_on(&mut clients[1..], &gateway).await;
    assert!(whole_tree(&mut clients[1]).await.keys().eq(tree.keys()));
    clients[2].send(op::CLOSE_SESSION, |out| out);
    clients[2].ok().await;
    let after = clients[1].read(op::EXISTS, "/after", false).reply().await;
    assert_eq!(after.code, Refusal::NoNode.into());
}

#[tokio::test]
async fn damaged_files_are_refused_and_whole_ones_replace_a_subtree_under_its_watchers() {
    let [address] = free_addresses(5);
    let home = Home::new(address, "");
    let (site, zookeeper) = tokio::join!(Site::start(), home.start());
    let mut source = zookeeper.client().await;
    for path in ["/app", "/app/set", "/app/new", "/elsewhere", "/app/torn"] {
        source.create(path, b"theirs", PERSISTENT).ok().await;
    }
    drop(zookeeper);
    let gateway = gateway(&site, "").await;
    let (mut watcher, mut away) = (gateway.client().await, gateway.client().await);
    for path in ["/app", "/app/set", "/app/gone", "/own"] {
        watcher.create(path, b"ours", PERSISTENT).ok().await;
    }
    let before = whole_tree(&mut away).await;

    let (cli, import) = (&site.cli, format!("zk import {} --path /app", home.flags()));
    cli.run(&import).await.fails(3, "already has /app; to replace it, add --overwrite");
    cli.run(&format!("{import}/none")).await.fails(1, "has no node /app/none");
    cli.run("zk import --data-dir nowhere").await.fails(2, "nowhere: No such file");
    cli.run("zk export --data-dir out --namespace none").await.fails(1, "none");
    let forgetful = format!("zk import --data-dir {}", home.data().display());
    cli.run(&forgetful).await.fails(3, "name the server's dataLogDir with --data-log-dir");
    let alone = cli.run(&format!("{forgetful} --allow-no-logs --namespace alone")).await.ok();
    assert!(alone.ends_with("0 sessions, up to zxid 0x0\n"), "{alone}");
    let (import, log) = (format!("{import} --overwrite"), &home.files("log")[0]);
    let mut bytes = std::fs::read(log).unwrap();
    let find = |path: &str| bytes.windows(path.len()).position(|it| it == path.as_bytes()).unwrap();
    let (damage, tear) = (find("/app/new"), find("/app/torn"));
    bytes[damage] ^= 1;
    std::fs::write(log, &bytes).unwrap();
    cli.run(&import).await.fails(3, &format!("log.1 is damaged at byte {}: ", damage - 48));
    bytes[damage] ^= 1;
    // A record's checksum is the same with this in place of "theirs".
    let mut forged = bytes.clone();
    forged[damage + 12..][..3].copy_from_slice(b"uff");
    std::fs::write(log, forged).unwrap();
    cli.run(&import).await.fails(3, "or accept it with --ignore-digest");
    cli.run(&format!("{import} --ignore-digest --namespace forged")).await.ok();
    assert_eq!(whole_tree(&mut watcher).await, before);

    bytes[tear..].fill(0);
    std::fs::write(log, &bytes).unwrap();
    for path in ["/app/set", "/app/gone", "/app/new", "/own"] {
        watcher.read(op::EXISTS, path, true).reply().await;
    }
    let namespace: Namespace = site.runtime().await.open("zookeeper").await.unwrap();
    let ((), mut watch) = namespace.watch("/app/new", Depth::Node, |_| ()).await.unwrap();
    let seen = away.session.clone();
    let said = cli.run(&import).await.fails(0, "ends in a torn record");
    assert!(said.starts_with("copied 3 nodes with 18 B of data, and 1 session"), "{said}");
    assert_eq!(bounded("an effect", watch.next()).await.unwrap().path, "/app/new");
    let (created, deleted, data_changed) = (1, 2, 3);
    for (kind, path) in [(deleted, "/app/set"), (deleted, "/app/gone"), (created, "/app/new")] {
        assert_eq!(event(&watcher.reply().await), (kind, path.into()));
    }
    let paths = Vec::from_iter(whole_tree(&mut watcher).await.into_keys());
    assert_eq!(paths[..5], ["/", "/app", "/app/new", "/app/set", "/own"]);

    // The new node's zxid is below what this client has seen.
    let mut away = gateway.attach(seen.clone()).await.unwrap();
    away.send(op::SET_WATCHES, |out| {
        out.long(seen.zxid).list(["/app/set"], Put::text).int(0).int(0)
    });
    let reply = away.reply().await;
    assert_eq!((reply.xid, event(&reply)), (EVENT_XID, (data_changed, "/app/set".into())));
}

/// A site with room to spare, whose folder `out` has a snapshot of this many nodes of 500 kB.
async fn site_with_export(nodes: usize) -> Site {
    let mut options = one_thread();
    options.shape.drive_size = 512 << 20;
    let site = Site::start_with(options).await;
    let source: Namespace = site.runtime().await.open("source").await.unwrap();
    for _ in 0..nodes {
        source.create("/n", vec![7; 500_000], Mode::default().sequential()).await.unwrap();
    }
    site.cli.run("zk export --namespace source --data-dir out").await.ok();
    site
}

#[tokio::test]
async fn an_import_that_fills_the_log_gives_the_space_back() {
    let (source, site) = tokio::join!(site_with_export(140), Site::start());
    let import = format!("zk import --data-dir {}", source.cli.0.with_file_name("out").display());
    site.cli.run(&import).await.fails(3, "full");
    assert_eq!(lifetimes(&site, "zookeeper").await.len(), 4);
    for number in 0..2 {
        let one = format!("{import} --path /n{number:010}");
        eventually(async || {
            let ran = site.cli.run(&one).await;
            if ran.succeeded() { Ok(()) } else { Err(ran.stderr) }
        })
        .await;
    }
}

#[tokio::test]
async fn an_import_that_is_killed_leaves_all_or_nothing_and_keeps_no_space() {
    const NODES: usize = 40;
    let site = site_with_export(NODES).await;
    let (runtime, _gateway) = tokio::join!(site.runtime(), site.gateway(""));
    let namespace: Namespace = runtime.open("zookeeper").await.unwrap();
    let (log, count) =
        (namespace.handle(), |view: &NamespaceView| view.nodes().descendants("/") - 3);
    let weight = |view: &NamespaceView| milonga_objects::Object::weight(view).unwrap();
    let importer = Process::spawn(&mut site.cli.command("zk import --data-dir out --timeout 6s"));
    let has_staged = log.wait_for(|view| (weight(view) > 100_000).then(|| count(view)));
    let early = bounded("a first node", has_staged).await.unwrap();
    drop(importer);
    let has_ended =
        log.wait_for(|view| view.importer().is_none().then(|| (count(view), weight(view))));
    let (late, weight) = bounded("an expiry", has_ended).await.unwrap();
    // The kill nearly always comes first, but may not.
    assert!(early == 0 || early == NODES, "{early}");
    assert!(late == NODES || (late == 0 && weight < 1000), "{late} nodes in {weight} bytes");

    let report = site.cli.run("zk import --data-dir out --overwrite --json").await.json();
    assert_eq!((log.read(count).await.unwrap(), &report["bytes"]), (NODES, &20_000_000.into()));
}
