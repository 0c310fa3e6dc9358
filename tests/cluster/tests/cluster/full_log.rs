//! A log that objects have filled, and the space that they give back.

use std::process::Stdio;

use bytesize::MIB;
use futures_util::future::join_all;
use milonga_client::{Bytes, Client, Error as LogError, Fullness};
use milonga_local::{ClusterOptions, LocalCluster};
use milonga_objects::namespace::{self, Mode};
use milonga_objects::{Config, Envelope, Error, Map, Namespace, Queue, QueueError, Runtime};
use milonga_zookeeper::client::{ZkClient, ZkSession};
use milonga_zookeeper::protocol::{Code, JuteReader, Put, op};
use tokio::io::AsyncReadExt;

use crate::support::{Cli, LIMIT, Process, bounded, connect, eventually, noise, one_thread};

const VALUE: usize = 256 << 10;
const FULL: Error = Error::Log(LogError::Full);

type Table = Map<u64, Bytes>;

struct SmallLog {
    cluster: LocalCluster,
    cli: Cli,
    client: Client,
}

impl SmallLog {
    async fn start() -> Self {
        Self::start_with(one_thread()).await
    }

    async fn start_with(options: ClusterOptions) -> Self {
        let cluster = LocalCluster::start(options).await.unwrap();
        let (cli, client) = (Cli(cluster.cluster_file_path()), connect(&cluster.endpoint()).await);
        Self { cluster, cli, client }
    }

    async fn runtime(&self) -> Runtime {
        Runtime::new(connect(&self.cluster.endpoint()).await, Config::default())
    }

    /// Makes numbered writes until the log refuses one, and gives how many it took.
    async fn fill(&self, write: impl AsyncFn(u64) -> Result<(), Error>) -> u64 {
        for number in 0..4 * one_thread().shape.drive_size / VALUE as u64 {
            if let Err(error) = write(number).await {
                assert_eq!(error, FULL);
                assert!(self.client.space().await.unwrap().fullness >= Fullness::Full);
                return number;
            }
        }
        panic!("the log never fills");
    }

    /// Waits until the log has taken 4 MiB more.
    async fn takes_writes(&self) {
        for seed in 0..4 * MIB / VALUE as u64 {
            eventually(async || self.client.append(noise(seed, VALUE)).await).await;
        }
    }

    /// Waits until the object of this name takes no more of the log than `bytes`.
    async fn shrinks_to(&self, name: &str, bytes: u64) {
        let runtime = self.runtime().await;
        eventually(async || {
            let sizes = runtime.sizes().await.unwrap();
            let size = sizes.iter().find(|it| it.info.name == name).unwrap().bytes;
            if size <= bytes { Ok(()) } else { Err(size) }
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_worker_drains_the_backlog_that_has_filled_the_log() {
    let log = SmallLog::start().await;
    let runtime = log.runtime().await;
    let queue: Queue<String> = runtime.open("jobs").await.unwrap();
    let push = async |_| match queue.push(Envelope::default(), &"x".repeat(VALUE)).await {
        Err(QueueError::Runtime(error)) => Err(error),
        pushed => Ok(_ = pushed.unwrap()),
    };
    let backlog = log.fill(push).await;
    runtime.close().await;

    let sizes = log.cli.run("queue work jobs --workers 4 --until-empty -- wc -c").await.ok();
    assert_eq!(sizes, format!("{VALUE}\n").repeat(backlog as usize));
    log.takes_writes().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_gateway_and_session_read_and_delete_the_znodes_that_have_filled_the_log() {
    let log = SmallLog::start().await;
    let runtime = log.runtime().await;
    let nodes: Namespace = runtime.open("tree").await.unwrap();
    let create = async |number| match nodes
        .create(&format!("/{number}"), noise(number, VALUE), Mode::default())
        .await
    {
        Err(namespace::Error::Runtime(error)) => Err(error),
        created => Ok(_ = created.unwrap()),
    };
    let count = log.fill(create).await;
    runtime.close().await;

    let mut gateway = log.cli.command("zk --listen 127.0.0.1:0 --stop-with-stdin --namespace tree");
    let mut gateway = Process::spawn(gateway.env("RUST_LOG", "error"));
    let ready = gateway.line().await.expect("the gateway starts");
    let session = ZkSession { timeout: LIMIT, ..ZkSession::default() };
    let connected = ZkClient::connect(ready.rsplit(' ').next().unwrap(), session);
    let mut zk = bounded("a session", connected).await.unwrap().unwrap();
    for number in 0..count {
        let path = format!("/{number}");
        zk.send(op::GET_DATA, |out| out.text(&path).flag(false));
        zk.send(op::DELETE, |out| out.text(&path).int(-1));
        let read = bounded("a read", zk.receive()).await.unwrap();
        assert!(JuteReader(&read.body).buffer().unwrap() == Some(&noise(number, VALUE)), "{path}");
        assert_eq!(bounded("a delete", zk.receive()).await.unwrap().code, Code::OK);
    }
    log.takes_writes().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn deletes_give_space_back_long_before_the_log_is_short_of_it() {
    let mut options = one_thread();
    options.shape.drive_size = 160 * MIB;
    let log = SmallLog::start_with(options).await;
    let map: Table = log.runtime().await.open("map").await.unwrap();
    let keys = 0..16 * MIB / VALUE as u64;
    for key in keys.clone() {
        map.put(&key, &noise(key, VALUE)).await.unwrap();
    }
    map.handle().checkpoint().await.unwrap();
    let deletes = keys.skip(1).map(async |key| map.delete(&key).await.unwrap());
    join_all(deletes).await;
    log.shrinks_to("map", MIB).await;
    assert_eq!(log.client.space().await.unwrap().fullness, Fullness::Ample);
    let anew: Table = log.runtime().await.open("map").await.unwrap();
    assert!(anew.range(..).await.unwrap() == [(0, noise(0, VALUE))]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn writes_come_back_when_the_backup_ends_whose_hold_has_filled_the_log() {
    let log = SmallLog::start().await;
    // It is more than the pipe holds.
    log.takes_writes().await;
    let mut backup = log.cli.command("backup -");
    let mut backup = backup.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    backup.stdout.as_mut().unwrap().read_exact(&mut [0; 1024]).await.unwrap();
    eventually(async || log.client.is_history_held().await.unwrap().then_some(()).ok_or(())).await;

    let runtime = log.runtime().await;
    let map: Table = runtime.open("map").await.unwrap();
    let count = log.fill(async |number| map.put(&0, &noise(number, VALUE)).await.map(drop)).await;
    runtime.close().await;
    backup.kill().await.unwrap();

    log.takes_writes().await;
    let anew: Table = log.runtime().await.open("map").await.unwrap();
    assert!(anew.get(&0).await.unwrap() == Some(noise(count - 1, VALUE)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_object_that_nobody_hosts_takes_more_overwrites_than_the_log_could_hold() {
    let log = SmallLog::start().await;
    let map: Table = log.runtime().await.open_remote("map").await.unwrap();
    let count = one_thread().shape.drive_size / VALUE as u64;
    for number in 0..count {
        eventually(async || map.put(&0, &noise(number, VALUE)).await).await;
    }
    let anew: Table = log.runtime().await.open("map").await.unwrap();
    assert!(anew.get(&0).await.unwrap() == Some(noise(count - 1, VALUE)));
}
