//! Order within a session, and sessions across the deaths of real processes.

use std::time::Duration;

use super::four_letters;
use milonga_control::{ClusterStatus, MemberRole, State};
use milonga_local::{PortRange, ServerRole};
use milonga_objects::namespace::{Grant, Refusal};
use milonga_zookeeper::client::ZkSession;
use milonga_zookeeper::protocol::{Code, Put, op};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::calls::{Calls, EPHEMERAL, PERSISTENT, event, first};
use super::{Server, Site};
use crate::support::{bounded, one_thread};

const CREATED: i32 = 1;
const DELETED: i32 = 2;
const CHANGED: i32 = 3;

fn signal(server: &Server, signal: Signal) {
    kill(Pid::from_raw(server.process.pid().cast_signed()), signal).unwrap();
}

fn gateways(status: &ClusterStatus) -> Vec<(String, Option<u32>, State)> {
    let gateways = status.members.iter().filter(|member| member.role == MemberRole::Zk);
    gateways.map(|member| (member.address.to_string(), member.pid, member.state)).collect()
}

#[tokio::test]
async fn pipelined_requests_keep_their_order_through_a_failover_of_the_log() {
    let mut site = Site::start().await;
    let gateway = site.gateway("").await;
    let mut client = gateway.client().await;
    client.create("/n", b"", EPHEMERAL).ok().await;
    let status = site.cluster.healthy().await.unwrap();
    let active = status
        .members
        .iter()
        .find(|it| (it.role, it.state) == (MemberRole::Sequencer, State::Active));

    for round in 0..6_u8 {
        for number in 0..250 {
            client.set("/n", &[round, number]).read(op::GET_DATA, "/n", true);
        }
        client.flush().await.unwrap();
        if round == 2 {
            site.cluster.server(&active.unwrap().address).kill();
        }
        for number in 0..250 {
            if (round, number) != (0, 0) {
                assert_eq!(event(&client.reply().await), (CHANGED, "/n".into()));
            }
            client.ok().await;
            assert_eq!(first(&client.ok().await), [round, number]);
        }
    }
    assert!(site.cluster.status().await.unwrap().epoch > status.epoch);
}

#[tokio::test]
async fn a_session_outlives_its_gateway_and_hears_what_it_missed() {
    let site = Site::start().await;
    let (doomed, survivor) = tokio::join!(site.gateway(""), site.gateway(""));
    let (mut client, mut other) = (doomed.client().await, survivor.client().await);
    for (path, flags) in [("/mine", EPHEMERAL), ("/changed", PERSISTENT), ("/still", PERSISTENT)] {
        client.create(path, b"", flags).ok().await;
    }
    let (address, session) = (doomed.address.clone(), client.session);
    drop(doomed);
    other.set("/changed", b"new").create("/born", b"", PERSISTENT).ok().await;
    other.ok().await;

    let wrong = ZkSession { password: vec![0; 16], ..session.clone() };
    assert!(survivor.attach(wrong).await.is_none());
    let mut client = survivor.attach(session.clone()).await.unwrap();
    client.send(op::SET_WATCHES2, |out| {
        let lists = [&["/changed", "/still"][..], &["/born"], &[], &[], &["/mine"]];
        lists
            .iter()
            .fold(out.long(session.zxid), |out, paths| out.list(paths.iter().copied(), Put::text))
    });
    assert_eq!(event(&client.reply().await), (CHANGED, "/changed".into()));
    assert_eq!(event(&client.reply().await), (CREATED, "/born".into()));
    client.ok().await;
    for (asker, code) in [(&mut client, Code::OK), (&mut other, Code::NO_WATCHER)] {
        asker.send(op::CHECK_WATCHES, |out| out.text("/still").int(3));
        assert_eq!(asker.reply().await.code, code);
    }
    other.delete("/still").set("/mine", b"kept").ok().await;
    assert_eq!(event(&client.reply().await), (DELETED, "/still".into()));
    assert_eq!(event(&client.reply().await), (CHANGED, "/mine".into()));

    let alive = (survivor.address.clone(), Some(survivor.process.pid()), State::Active);
    let dead = (address, None, State::Down);
    site.cli.until(|it| gateways(it).contains(&alive) && gateways(it).contains(&dead)).await;
    assert!(survivor.process.stop().await.success());
    site.cli.until(|status| gateways(status) == [dead.clone()]).await;
}

#[tokio::test]
async fn a_write_through_a_paused_gateway_is_refused_once_its_session_has_moved() {
    let site = Site::start().await;
    let (old, new) = tokio::join!(site.gateway(""), site.gateway(""));
    let mut before = old.client().await;
    before.create("/n", b"", PERSISTENT).ok().await;
    signal(&old, Signal::SIGSTOP);
    before.set("/n", b"late").flush().await.unwrap();
    let mut after = new.attach(before.session.clone()).await.unwrap();
    after.set("/n", b"moved").ok().await;
    signal(&old, Signal::SIGCONT);
    assert!(bounded("the end", before.receive()).await.is_err());

    let mut witness = old.client().await;
    witness.sync().read(op::GET_DATA, "/n", false).ok().await;
    assert_eq!(first(&witness.ok().await), b"moved");
}

#[tokio::test]
async fn the_silent_are_expired_and_spent_nodes_are_swept() {
    let mut options = one_thread();
    let port = PortRange::free(1).unwrap();
    options.zk_port = Some(port.first);
    let site = Site::start_with(options).await;
    let local = site.cluster.running().find(|server| server.role == ServerRole::Zk).unwrap();
    assert_eq!(four_letters(local.address.as_str(), "ruok").await.unwrap(), "imok");

    let gateway = site.gateway("--sweep-interval 100ms").await;
    let mut watcher = gateway.client().await;
    watcher.send(op::ADD_WATCH, |out| out.text("/box").int(1));
    watcher.ok().await;
    let short = ZkSession { timeout: Duration::from_millis(1), ..ZkSession::default() };
    let mut silent = gateway.attach(short).await.unwrap();
    assert_eq!(silent.session.timeout, Duration::from_secs(4));
    silent
        .send(op::CREATE_CONTAINER, |out| out.text("/box").buffer(None).acl(&Grant::open()).int(4));
    silent.create("/box/mine", b"", EPHEMERAL).ok().await;
    silent.ok().await;
    for (kind, path) in
        [(CREATED, "/box"), (CREATED, "/box/mine"), (DELETED, "/box/mine"), (DELETED, "/box")]
    {
        assert_eq!(event(&watcher.reply().await), (kind, path.into()));
    }
    assert!(gateway.attach(silent.session).await.is_none());

    watcher.send(op::CREATE_TTL, |out| {
        out.text("/box").buffer(None).acl(&Grant::open()).int(5).long(50)
    });
    assert_eq!(event(&watcher.reply().await), (CREATED, "/box".into()));
    watcher.ok().await;
    assert_eq!(event(&watcher.reply().await), (DELETED, "/box".into()));
    assert_eq!(
        watcher.read(op::EXISTS, "/box", false).reply().await.code,
        Code::from(Refusal::NoNode)
    );
}
