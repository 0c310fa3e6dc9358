//! A cluster whose layouts are in etcd.

use std::fs::File;

use milonga_control::{Layouts, State};
use milonga_protocol::wire::Address;
use tokio::process::Command;

use crate::support::{Process, Site, eventually, run, state_of};
use crate::watching::unhealthy;

const QUOTA_BYTES: usize = 1 << 20;

/// A command that takes no settings and no proxy from the environment.
fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// One member, which keeps its data in the site's folder.
async fn start_etcd(site: &Site, [clients, peers]: &[String; 2]) -> Process {
    let mut etcd = isolated("etcd");
    etcd.args(["--quota-backend-bytes", &QUOTA_BYTES.to_string()]);
    etcd.args(["--name", "only", "--initial-cluster", &format!("only={peers}")]);
    etcd.args(["--listen-client-urls", clients, "--advertise-client-urls", clients]);
    etcd.args(["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]);
    etcd.current_dir(site.path("")).stderr(File::create(site.path("etcd.log")).unwrap());
    let etcd = Process::spawn(&mut etcd);
    eventually(async || site.file.store(None).unwrap().latest().await).await;
    etcd
}

/// A mirrored pair, a spare, a sequencer and a standby.
struct OnEtcd {
    etcd: Process,
    site: Site,
    urls: [String; 2],
    head: Address,
    standby: Address,
}

async fn on_etcd() -> OnEtcd {
    let mut site = Site::empty();
    let urls = [(); 2].map(|()| format!("http://{}", site.new_address()));
    site.file.layouts = Layouts::Etcd(vec![urls[0].parse().unwrap()]);
    site.file.rebuild_delay = std::time::Duration::ZERO;
    let [head, ..] = ["head", "tail", "spare"].map(|drive| site.list_node(&[drive]));
    site.file.nodes[2].spare = true;
    let [_, standby] = [(); 2].map(|()| site.list_sequencer());
    site.file.sequencers[0].metrics = Some(site.new_address());
    site.save();
    let etcd = start_etcd(&site, &urls).await;
    site.bring_up().await;
    OnEtcd { etcd, site, urls, head, standby }
}

#[tokio::test]
async fn a_node_and_then_the_sequencer_are_replaced() {
    let OnEtcd { mut site, etcd: _etcd, head, standby, .. } = on_etcd().await;
    let ledger = site.ledger().await;
    for victim in [head, site.sequencer()] {
        let failure = async {
            site.kill(&victim);
            site.cli.healthy().await
        };
        assert_eq!(state_of(&ledger.during(failure).await, &victim), Some(State::Down));
    }
    assert_eq!(state_of(&site.cli.healthy().await, &standby), Some(State::Active));
    ledger.verify().await;
}

#[tokio::test]
async fn the_log_is_served_while_etcd_is_down_and_a_failover_waits_for_it() {
    let OnEtcd { mut site, etcd, urls, standby, .. } = on_etcd().await;
    let ledger = site.ledger().await;
    ledger.during(async { drop(etcd) }).await;
    site.cli.run("cluster set --min-copies 1").await.fails(3, "etcd");
    ledger.append(100).await;
    ledger.verify().await;

    let outage = async {
        site.kill(&site.sequencer());
        site.cli.until(|status| !status.writable).await;
        start_etcd(&site, &urls).await
    };
    let _etcd = ledger.during(outage).await;
    assert_eq!(state_of(&site.cli.healthy().await, &standby), Some(State::Active));
    ledger.verify().await;
}

#[tokio::test]
async fn no_epoch_is_sealed_while_etcd_is_out_of_space() {
    let OnEtcd { site, etcd: _etcd, urls, .. } = on_etcd().await;
    let etcdctl = async |arguments: [&str; 2], input: &[u8]| {
        run(isolated("etcdctl").args(["--endpoints", &urls[0]]).args(arguments), input).await
    };
    let (ledger, epoch) = (site.ledger().await, site.cli.healthy().await.epoch);
    etcdctl(["put", "ballast"], &vec![b'x'; QUOTA_BYTES]).await.fails(1, "space exceeded");
    assert!(site.file.store(None).unwrap().latest().await.is_ok(), "it can still be read");

    site.cli.run("cluster set --min-copies 1").await.fails(3, "space exceeded");
    ledger.append(100).await;
    ledger.verify().await;
    let status = site.cli.warns("etcd is out of space").await;
    assert_eq!((status.epoch, status.healthy, status.writable), (epoch, false, true));
    unhealthy(site.file.sequencers[0].metrics.as_ref().unwrap(), "etcd is out of space").await;

    etcdctl(["alarm", "disarm"], b"").await.ok();
    site.cli.healthy().await;
    site.cli.run("cluster set --min-copies 1").await.ok();
}

#[tokio::test]
async fn another_etcd_at_the_same_url_shows_before_a_failover_needs_it() {
    let OnEtcd { site, etcd, urls, .. } = on_etcd().await;
    drop(etcd);
    std::fs::rename(site.path("only.etcd"), site.path("away")).unwrap();
    let _etcd = start_etcd(&site, &urls).await;
    let why = "does not have the cluster's layout";
    assert!(!site.cli.warns(why).await.healthy);
    unhealthy(site.file.sequencers[0].metrics.as_ref().unwrap(), why).await;

    site.cli.run("cluster recover").await.ok();
    site.cli.healthy().await;
}
