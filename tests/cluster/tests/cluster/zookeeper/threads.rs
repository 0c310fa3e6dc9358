//! Connections on different threads of one gateway.

use std::fs;

use futures_util::future::{join, join_all};
use milonga_zookeeper::client::{ZkClient, ZkReply};
use milonga_zookeeper::protocol::{EVENT_XID, op};

use super::calls::{Calls, PERSISTENT, first};
use super::{Server, Site};
use crate::support::bounded;

const THREADS: usize = 4;
const WRITES: u32 = 2000;

fn number(reply: &ZkReply) -> u32 {
    u32::from_be_bytes(first(&reply.body).try_into().unwrap())
}

/// Keeps a watch on the counter until its last value, and reads it as fast as it can meanwhile.
async fn follow(client: &mut ZkClient) {
    let mut last = None;
    loop {
        let watched = number(&client.read(op::GET_DATA, "/n", true).reply().await);
        assert!(Some(watched) > last, "an event came, and {watched} is no change");
        if watched == WRITES {
            return;
        }
        last = Some(watched);
        loop {
            let reply = client.read(op::GET_DATA, "/n", false).reply().await;
            if reply.xid == EVENT_XID {
                client.ok().await;
                break;
            }
            assert_eq!(number(&reply), watched, "a change shows before its event");
        }
    }
}

/// How often each of the threads that the gateway has added was put aside after running.
fn turns(gateway: &Server) -> Vec<u64> {
    let tasks = fs::read_dir(format!("/proc/{}/task", gateway.process.pid())).unwrap();
    let statuses = tasks.flat_map(|task| fs::read_to_string(task?.path().join("status")));
    let count = |line: &str| line.split_once("ctxt_switches:")?.1.trim().parse::<u64>().ok();
    let added = statuses.filter(|status| status.starts_with("Name:\tgateway-"));
    added.map(|status| status.lines().filter_map(count).sum()).collect()
}

#[tokio::test]
async fn every_thread_serves_and_no_change_shows_before_its_event() {
    let site = Site::start().await;
    let gateway = site.gateway(&format!("--threads {THREADS}")).await;
    let mut readers = join_all((0..THREADS).map(|_| gateway.client())).await;
    let mut writer = gateway.client().await;
    writer.create("/n", &0_u32.to_be_bytes(), PERSISTENT).ok().await;
    for _ in 0..100 {
        for reader in &mut readers {
            reader.read(op::EXISTS, "/n", false).ok().await;
        }
    }
    let turns = turns(&gateway);
    assert!(turns.len() == THREADS - 1 && turns.iter().all(|count| *count > 20), "{turns:?}");

    let writes = async {
        for burst in Vec::from_iter(1..=WRITES).chunks(10) {
            for value in burst {
                writer.set("/n", &value.to_be_bytes()).read(op::GET_DATA, "/n", false);
            }
            for value in burst {
                writer.ok().await;
                assert_eq!(number(&writer.reply().await), *value);
            }
        }
    };
    join(writes, join_all(readers.iter_mut().map(follow))).await;

    // A session that moves to another thread leaves its old connection, as if that were elsewhere.
    for old in &mut readers {
        let mut new = gateway.attach(old.session.clone()).await.unwrap();
        assert!(bounded("the end", old.receive()).await.is_err());
        new.sync().ok().await;
        *old = new;
    }
    assert!(gateway.process.stop().await.success());
}
