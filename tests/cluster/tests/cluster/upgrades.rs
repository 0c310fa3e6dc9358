//! Starting on what the first release left, and restarting a cluster server by server.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use milonga_client::{Client, StreamId};
use milonga_objects::{Config, Error, LogMap, Map, Runtime};
use milonga_protocol::wire::{Address, FORMAT};
use tokio::time::sleep;

use crate::stored::{self, Outcome};
use crate::support::{Cli, LIMIT, Site, bounded, connect, one_thread, read_all, run, start};

/// What the first release left when its servers were killed: slots, a backup, and a mirrored pair
/// of drives, one with two shards. It had restored `format-1.backup`, put the key `stray` in
/// `played-map`, and appended the numbers below 200 to `later`, taking the backup halfway.
async fn first_releases_cluster() -> (Site, [Address; 2]) {
    stored::start_stored(1).await
}

/// It holds what the first release wrote, but for the stray key, and one entry of this release.
async fn assert_whole(client: &Client) -> Outcome {
    let (mut later, mut found) = (client.read_stream(StreamId::named("later"), None), Vec::new());
    while let Some(entry) = later.next().await? {
        found.push((entry.payload, entry.time.is_some()));
    }
    assert_eq!(found, Vec::from_iter((0..=200).map(|it| (it.to_string().into(), it == 200))));
    bounded("the objects", Box::pin(stored::assert_whole(client))).await
}

#[tokio::test]
async fn a_cluster_of_format_1_comes_up_whole_and_is_backed_up_and_rebuilt() -> Outcome {
    let (mut site, old_nodes) = first_releases_cluster().await;
    assert_eq!(site.cli.run("cluster upgrade").await.ok(), format!("format {FORMAT} is enabled\n"));
    site.cli.run("cluster upgrade --format 99").await.fails(3, "does not know format 99");
    site.cli.run("map delete played-map stray").await.ok();
    site.cli.feed("log append --lines --stream later", "200\n").await.ok();
    site.cli.run("backup later.backup --since whole.backup").await.ok();
    assert_whole(&connect(&site.endpoint()).await).await?;

    let (new, client) = start(one_thread()).await;
    let backups = ["whole.backup", "later.backup"].map(|name| site.path(name));
    run(Cli(new.cluster_file_path()).command("restore").args(backups), b"").await.ok();
    assert_whole(&client).await?;

    let [c, d] = ["c", "d"].map(|drive| site.list_node(&[drive]));
    site.commission(&c).await;
    site.commission(&d).await;
    site.cli.run(&format!("cluster add {c} {d}")).await.ok();
    for node in old_nodes {
        site.cli.run(&format!("cluster remove {node}")).await.ok();
        site.kill(&node);
    }
    site.cli.run("scrub").await.ok();
    assert_whole(&connect(&site.endpoint()).await).await
}

/// Each kill comes later than the last, until two have followed the first layout of this format.
#[tokio::test]
async fn a_cluster_of_format_1_comes_up_whole_though_it_is_killed_all_through_its_upgrade()
-> Outcome {
    let (mut site, nodes) = stored::unpack_stored(1).await;
    let servers = [&nodes[..], &[site.sequencer()]].concat();
    let (mut life, mut kills_left) = (Duration::ZERO, 2);
    while kills_left > 0 {
        assert!(life < LIMIT, "no layout was stored");
        for server in &servers {
            site.start(server).await;
        }
        sleep(life).await;
        servers.iter().for_each(|server| site.kill(server));
        life = life * 2 + Duration::from_millis(1);
        kills_left -= u8::from(site.path("layouts/0/6.json").exists());
    }
    stored::bring_up(&mut site).await;
    site.cli.run("map delete played-map stray").await.ok();
    site.cli.feed("log append --lines --stream later", "200\n").await.ok();
    assert_eq!(site.cli.run("scrub --json").await.json()["repaired"], 0);
    assert_whole(&connect(&site.endpoint()).await).await
}

#[tokio::test]
async fn an_object_of_format_1_is_known_by_its_keys_until_their_type_is_recorded() -> Outcome {
    type Played = Map<(String, i64), Option<f64>>;
    let (site, _) = first_releases_cluster().await;
    let runtime = Runtime::new(connect(&site.endpoint()).await, Config::default());
    let records_a_type = async || {
        let entries = read_all(runtime.client().read_log(None)).await;
        entries.iter().any(|(_, entry)| entry.windows(10).any(|it| it == b"RecordKeys"))
    };
    site.cli.run("map put checkpointed-map k v").await.fails(3, "have another type");
    let wrong = runtime.open_remote::<LogMap<f64, String>>("renewed").await;
    assert!(matches!(wrong, Err(Error::WrongKeyType { .. })));
    // One that has keys of two types opens as either.
    runtime.open::<Played>("played-map").await?;
    site.cli.run("map delete played-map stray").await.ok();
    assert!(!records_a_type().await);

    let map = runtime.open::<Played>("played-map").await?;
    assert_eq!(map.range(..).await?.len(), 3);
    assert!(records_a_type().await);
    map.clear().await?;
    site.cli.run("map put played-map k v").await.fails(3, "have the type (");
    Ok(())
}

#[tokio::test]
async fn no_call_fails_while_each_server_restarts_in_turn() {
    let mut site = Site::empty();
    let [_, _, _] = ["a", "b", "c"].map(|drive| site.list_node(&[drive]));
    let [_, _] = [(); 2].map(|()| site.list_sequencer());
    site.bring_up().await;
    let ledger = site.ledger().await;
    let restarts = async {
        for server in site.file.servers() {
            site.stop(&server).await;
            site.start(&server).await;
            site.cli.run("status --wait 80s").await.ok();
        }
    };
    ledger.during(restarts).await;
    ledger.verify().await;
    let members = site.cli.healthy().await.members;
    assert!(members.iter().all(|it| it.version.as_deref() == Some(env!("CARGO_PKG_VERSION"))));

    site.stop(&site.file.nodes[0].address.clone()).await;
    site.cli.run("status --wait 0s").await.fails(3, "not whole");
}

#[tokio::test]
async fn systemd_is_told_when_a_server_is_ready() {
    let mut site = Site::empty_in("/var/tmp".as_ref());
    let (sequencer, _) = (site.list_sequencer(), site.list_node(&["drive"]));
    let (systemd, mut word) = (UnixDatagram::bind(site.path("notify")).unwrap(), [0; 512]);
    let mut command = site.cli.command("sequencer --threads 2");
    site.start_as(&sequencer, command.env("NOTIFY_SOCKET", site.path("notify"))).await;
    systemd.set_read_timeout(Some(LIMIT)).and_then(|()| systemd.recv(&mut word)).unwrap();
    assert!(word.starts_with(b"READY=1\n"));
}
