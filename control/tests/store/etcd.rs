//! The etcd store, against real etcd.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use milonga_control::{EtcdStore, LayoutStore, StoreError};
use milonga_protocol::wire::ClusterId;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

use crate::conformance::{Backend, suite};
use crate::etcd_cluster::{EtcdCluster, LIMIT};
use crate::{NAME, layout};

fn store<'a>(urls: impl IntoIterator<Item = &'a str>) -> EtcdStore {
    EtcdStore::new(urls.into_iter().map(|url| url.parse().unwrap()).collect(), NAME, None)
}

/// A store that tries the members in this order.
fn through(etcd: &EtcdCluster, members: &[usize]) -> EtcdStore {
    store(members.iter().map(|index| etcd.url(*index)))
}

/// Repeats a call through an election, as a controller does.
async fn eventually<T>(call: impl AsyncFn() -> Result<T, StoreError>) -> T {
    let deadline = Instant::now() + LIMIT;
    loop {
        match call().await {
            Err(StoreError::Unavailable(_)) if Instant::now() < deadline => {
                sleep(Duration::from_millis(50)).await;
            }
            result => return result.unwrap(),
        }
    }
}

impl Backend for EtcdCluster {
    fn open(&self) -> Arc<dyn LayoutStore> {
        Arc::new(through(self, &[0]))
    }

    fn tamper(&self, epoch: u64, edit: impl Fn(&str) -> String) {
        let key = &format!("/milonga/{NAME}/layouts/{:020}", u64::MAX - epoch);
        let value = String::from_utf8(self.ctl(0, &["get", "--print-value-only", key]).stdout);
        assert!(self.ctl(0, &["put", key, &edit(value.unwrap().trim_end())]).status.success());
    }

    fn slots(&self) -> usize {
        let folder = &format!("/milonga/{NAME}/layouts/");
        let keys = self.ctl(0, &["get", "--prefix", "--keys-only", folder]).stdout;
        String::from_utf8(keys).unwrap().split_whitespace().count()
    }
}

suite!(EtcdCluster::start(1));

#[tokio::test]
async fn clusters_share_an_etcd_without_meeting() {
    let etcd = EtcdCluster::start(1);
    etcd.open().propose(&layout(1, 0)).await.unwrap();
    for name in ["tes", "test2"] {
        let other = EtcdStore::new(vec![etcd.url(0).parse().unwrap()], name, None);
        assert_eq!(other.latest().await, Ok(None));
        let mut theirs = layout(1, 5);
        theirs.cluster = ClusterId::named(name);
        assert_eq!(*other.propose(&theirs).await.unwrap(), theirs);
    }
    assert_eq!(etcd.open().latest().await, Ok(Some(layout(1, 0).into())));
}

#[tokio::test]
async fn pruning_takes_no_other_key_and_holds_once_etcd_has_forgotten_its_history() {
    let etcd = EtcdCluster::start(1);
    let others = ["/milonga/test/tails", "/milonga/test2/layouts/18446744073709551614"];
    assert!(others.iter().all(|key| etcd.ctl(0, &["put", key, "kept"]).status.success()));
    let store = etcd.open();
    for epoch in 1..=20 {
        store.propose(&layout(epoch, 0)).await.unwrap();
    }
    // An empty etcd is at revision 1, and each change adds one.
    assert!(etcd.ctl(0, &["compact", "--physical", "23"]).status.success());
    assert_eq!(store.propose(&layout(2, 7)).await, Ok(layout(20, 0).into()));
    for key in others {
        assert_eq!(etcd.ctl(0, &["get", "--print-value-only", key]).stdout, b"kept\n");
    }
}

#[tokio::test]
async fn proposers_on_different_members_agree_and_outlive_the_leader() {
    let mut etcd = EtcdCluster::start(3);
    let stores = [[0, 1, 2], [1, 2, 0], [2, 0, 1]].map(|order| through(&etcd, &order));
    for epoch in 1..=10 {
        if epoch == 6 {
            etcd.kill(etcd.leader());
        }
        let race = stores.iter().zip(0..).map(|(store, base)| {
            eventually(async move || store.propose(&layout(epoch, base)).await)
        });
        let winners = join_all(race).await;
        for (store, winner) in stores.iter().zip(&winners) {
            assert_eq!(*winner, winners[0]);
            assert_eq!(eventually(async || store.latest().await).await.as_ref(), Some(winner));
        }
    }
}

#[tokio::test]
async fn a_silent_or_dead_member_fails_no_call() {
    let mut etcd = EtcdCluster::start(3);
    let leader = etcd.leader();
    let follower = (leader + 1) % 3;
    etcd.pause(follower);
    let proposed = through(&etcd, &[follower, leader]).propose(&layout(1, 0)).await;
    assert_eq!(proposed, Ok(layout(1, 0).into()));
    etcd.kill(follower);
    assert_eq!(through(&etcd, &[follower, leader]).latest().await, Ok(proposed.ok()));
}

#[tokio::test]
async fn without_a_quorum_there_is_no_answer_and_nothing_is_lost() {
    let mut etcd = EtcdCluster::start(3);
    let store = through(&etcd, &[0, 1, 2]);
    eventually(async || store.propose(&layout(1, 0)).await).await;
    etcd.kill(1);
    etcd.kill(2);
    // The survivor has the slot, but cannot know that it is the latest.
    let error = timeout(LIMIT, store.latest()).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("majority"), "{error}");
    let in_doubt = timeout(LIMIT, store.propose(&layout(2, 10))).await.unwrap();
    assert!(matches!(in_doubt, Err(StoreError::Unavailable(_))));

    etcd.kill(0);
    (0..3).for_each(|index| etcd.spawn(index));
    assert!(etcd.becomes_healthy());
    assert_eq!(eventually(async || store.propose(&layout(1, 5)).await).await.base.0, 0);
    let winner = eventually(async || store.propose(&layout(2, 20)).await).await;
    assert_eq!(eventually(async || store.latest().await).await, Some(winner));
}

#[tokio::test]
async fn calls_share_a_connection() {
    const CALLS: usize = 50;
    let etcd = EtcdCluster::start(1);
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = store([&*relay.local_addr().unwrap().to_string()]);
    let member = etcd.url(0).trim_start_matches("http://").to_owned();
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = relay.accept().await {
            count.fetch_add(1, SeqCst);
            let mut far = TcpStream::connect(&member).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        }
    });
    for _ in 0..CALLS {
        store.latest().await.unwrap();
    }
    // A call that a busy machine delays is rightly sent again, on a new connection.
    assert!(connections.load(SeqCst) < CALLS / 2);
}

#[tokio::test]
async fn another_service_is_not_taken_for_an_empty_store() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = store([&*listener.local_addr().unwrap().to_string()]);
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            while socket.read_u8().await.is_ok_and(|byte| byte != b'}') {}
            let _ = socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}").await;
        }
    });
    let error = store.latest().await.unwrap_err().to_string();
    assert!(error.contains("its reply is not etcd's"), "{error}");
}

#[tokio::test]
async fn members_of_two_etcd_clusters_are_reported_and_the_one_with_no_layouts_is_shunned() {
    let (home, stranger) = (EtcdCluster::start(1), EtcdCluster::start(1));
    through(&home, &[0]).propose(&layout(1, 10)).await.unwrap();
    let mixed = store([stranger.url(0), home.url(0)]);
    let why = mixed.examine().await.unwrap_err().to_string();
    assert!(why.contains("of two etcd clusters"), "{why}");
    mixed.propose(&layout(2, 20)).await.unwrap();
    assert_eq!(through(&home, &[0]).latest().await, Ok(Some(layout(2, 20).into())));
    assert_eq!(through(&stranger, &[0]).latest().await, Ok(None));
}
