//! ZooKeeper's sessions through gateways that die, and moves between namespaces.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use milonga_objects::Namespace;
use milonga_objects::namespace::{Error, Grant, Lifetime, Mode, Refusal};
use milonga_runtime::History;
use milonga_sim::cluster::Cluster;
use milonga_sim::objects::Process;
use milonga_zookeeper::client::{self, ZkSession};
use milonga_zookeeper::protocol::{Code, EVENT_XID, JuteReader, Put, op};
use milonga_zookeeper::{GatewaySettings, NOT_SERVING, serve};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{MOMENT, chain, die_after_commit, fail_over, run, start, start_patient};

const TIMEOUT: Duration = Duration::from_secs(4);
const EPHEMERAL: i32 = 1;

type Client = client::ZkClient<DuplexStream>;

/// A real gateway. Faults come between it and the log, and its clients reach it directly.
struct Gateway {
    process: Process,
    door: mpsc::UnboundedSender<DuplexStream>,
    task: JoinHandle<Result<(), Error>>,
}

impl Gateway {
    async fn start(cluster: &Cluster) -> Self {
        let (process, (door, mut knocks)) = (start(cluster).await, mpsc::unbounded_channel());
        let peer = |socket| Ok((Box::new(socket) as _, SocketAddr::from(([127, 0, 0, 1], 0))));
        let connections =
            stream::poll_fn(move |context| knocks.poll_recv(context).map(|it| it.map(peer)));
        let task = spawn_local(serve(
            namespace(&process, "tree").await,
            GatewaySettings::default(),
            Box::pin(connections),
        ));
        Self { process, door, task }
    }

    fn dial(&self) -> DuplexStream {
        let (ours, theirs) = duplex(1 << 20);
        self.door.send(theirs).unwrap();
        ours
    }

    async fn attach(&self, session: &ZkSession) -> Option<Client> {
        Client::greet(self.dial(), session.clone()).await.unwrap()
    }

    async fn word(&self, word: &str) -> String {
        let (mut socket, mut answer) = (self.dial(), String::new());
        socket.write_all(word.as_bytes()).await.unwrap();
        socket.read_to_string(&mut answer).await.unwrap();
        answer
    }

    /// A client that owns an ephemeral node.
    async fn owner(&self, path: &str) -> Client {
        let mut client = self.attach(&ZkSession::default()).await.unwrap();
        client
            .send(op::CREATE, |out| out.text(path).buffer(None).acl(&Grant::open()).int(EPHEMERAL));
        assert_eq!(client.receive().await.unwrap().code, Code::OK);
        client
    }

    fn power_cut(self) {
        self.task.abort();
        self.process.power_cut();
    }
}

async fn namespace(process: &Process, name: &str) -> Namespace {
    process.open(name).await.unwrap()
}

fn set(client: &mut Client, number: i32) {
    client.send(op::SET_DATA, |out| {
        out.text("/mine").buffer(Some(&number.to_be_bytes())).int(number)
    });
}

/// Pings as a real client does, until the connection is lost.
async fn ping(client: &mut Client) -> io::Error {
    loop {
        client.send(op::PING, |out| out);
        if let Err(lost) = client.receive().await {
            return lost;
        }
        if let Ok(Err(lost)) = timeout(TIMEOUT / 3, client.receive()).await {
            return lost;
        }
    }
}

async fn stay(client: &mut Client, time: Duration) {
    timeout(time, ping(client)).await.expect_err("the connection lasts");
}

async fn version(tree: &Namespace) -> Option<i32> {
    tree.stat("/mine").await.unwrap().map(|stat| stat.version)
}

#[test]
fn a_session_outlives_its_gateway_and_a_failover_with_its_writes_in_order() {
    run(async |cluster| {
        let (first, second) = (Gateway::start(cluster).await, Gateway::start(cluster).await);
        let (tree, mut client) =
            (namespace(&second.process, "tree").await, first.owner("/mine").await);
        // Each write holds only if all before it did, once each.
        let writes = async {
            for number in 0..60 {
                set(&mut client, number);
                client.send(op::GET_DATA, |out| out.text("/mine").flag(false));
                client.flush().await.unwrap();
                sleep(MOMENT / 10).await;
            }
        };
        tokio::join!(biased; writes, async { (sleep(MOMENT).await, fail_over(cluster).await) });
        for number in 0..60_i32 {
            assert_eq!(client.receive().await.unwrap().code, Code::OK);
            let read = client.receive().await.unwrap().body;
            assert_eq!(JuteReader(&read).buffer(), Ok(Some(&number.to_be_bytes()[..])));
        }

        first.power_cut();
        ping(&mut client).await;
        sleep(TIMEOUT / 3).await;
        let mut client = second.attach(&client.session).await.expect("the session stands");
        stay(&mut client, TIMEOUT * 2).await;
        assert_eq!(version(&tree).await, Some(60));
        sleep(TIMEOUT * 3 / 2).await;
        assert_eq!(version(&tree).await, None);
        assert!(second.attach(&client.session).await.is_none());
    });
}

#[test]
fn a_gateway_that_is_cut_off_drops_its_clients_in_time_and_its_late_writes_are_refused() {
    run(async |cluster| {
        let (first, second) = (Gateway::start(cluster).await, Gateway::start(cluster).await);
        let (tree, mut client) =
            (namespace(&second.process, "tree").await, first.owner("/mine").await);
        let mut idle = first.owner("/idle").await;
        let (cut, since) =
            (cluster.cut(&[first.process.machine], &cluster.servers()), Instant::now());
        set(&mut client, 0);
        client.flush().await.unwrap();
        let mut moved = second.attach(&client.session).await.unwrap();

        tokio::select! {
            biased;
            _ = ping(&mut moved) => panic!("the session was lost in the move"),
            _ = ping(&mut idle) => {}
        }
        assert!(since.elapsed() < TIMEOUT * 3 / 2 && tree.stat("/idle").await.unwrap().is_some());
        drop(cut);
        stay(&mut moved, TIMEOUT).await;
        assert_eq!(version(&tree).await, Some(0));
    });
}

#[test]
fn a_session_outlives_a_stall_of_the_log_that_is_longer_than_its_timeout() {
    run(async |cluster| {
        let gateway = Gateway::start(cluster).await;
        let mut client = gateway.owner("/mine").await;
        let units = chain(cluster);
        cluster.power_cut(&units).await;
        ping(&mut client).await;
        sleep(TIMEOUT).await;
        cluster.start(&units).await;
        let tree = namespace(&gateway.process, "tree").await;
        while tree.create("/back", "", Mode::default()).await.is_err() {}
        sleep(TIMEOUT / 2).await;
        gateway.attach(&client.session).await.expect("the session stands");
        assert_eq!(version(&tree).await, Some(0));
    });
}

#[test]
fn a_session_has_its_whole_timeout_after_any_answer_whatever_becomes_of_its_connection() {
    run(async |cluster| {
        let survivor = Gateway::start(cluster).await;
        let tree = namespace(&survivor.process, "tree").await;
        // The last ping comes before a renewal is due, after that, and after the grace.
        let cases = [1, 3, 8].map(|tenths| ["open", "closed", "killed"].map(|it| (tenths, it)));
        let case = async |&(tenths, fate): &(u32, &str)| {
            let own = if fate == "killed" { Some(Gateway::start(cluster).await) } else { None };
            let path = format!("/{fate}-{tenths}");
            let mut client = own.as_ref().unwrap_or(&survivor).owner(&path).await;
            sleep(TIMEOUT * tenths / 10).await;
            let sent = Instant::now();
            client.send(op::PING, |out| out);
            client.receive().await.unwrap();
            own.into_iter().for_each(Gateway::power_cut);
            if fate == "open" {
                client.receive().await.unwrap_err();
                assert!(sent.elapsed() >= TIMEOUT, "{path} was cut after {:?}", sent.elapsed());
            }
            drop(client);
            tree.wait_for(|nodes| nodes.get(&path).err()).await.unwrap();
            let latest = TIMEOUT * if fate == "killed" { 17 } else { 14 } / 10;
            let silence = sent.elapsed();
            assert!((TIMEOUT..latest).contains(&silence), "{path} expired after {silence:?}");
        };
        join_all(cases.as_flattened().iter().map(case)).await;
    });
}

#[test]
fn a_gateway_serves_through_a_failover_and_nobody_while_it_has_lost_the_log() {
    run(async |cluster| {
        let (gateway, patience) =
            (Gateway::start(cluster).await, GatewaySettings::default().log_timeout);
        let mut brisk = gateway.owner("/mine").await;
        tokio::select! {
            biased;
            lost = ping(&mut brisk) => panic!("a failover dropped a client: {lost}"),
            () = async { fail_over(cluster).await; sleep(TIMEOUT).await } => {}
        }
        // Its session alone would keep this connection open for much longer.
        let session = ZkSession { timeout: 10 * TIMEOUT, ..ZkSession::default() };
        let mut client = gateway.attach(&session).await.unwrap();
        let (cut, since) =
            (cluster.cut(&[gateway.process.machine], &cluster.servers()), Instant::now());
        client.receive().await.unwrap_err();
        assert!((patience * 8 / 10..patience * 11 / 10).contains(&since.elapsed()));
        for word in ["srvr", "stat", "mntr"] {
            assert_eq!(gateway.word(word).await, NOT_SERVING);
        }
        assert_eq!([gateway.word("ruok").await, gateway.word("isro").await], ["imok", "null"]);
        let attempt = Client::greet(gateway.dial(), client.session.clone());
        timeout(MOMENT, attempt).await.expect("it is not kept waiting").unwrap_err();

        drop(cut);
        sleep(TIMEOUT / 2).await;
        assert_eq!(gateway.word("isro").await, "rw");
        gateway.attach(&client.session).await.expect("the session stands");
    });
}

#[test]
fn a_gateway_that_a_checkpoint_overtakes_has_its_clients_set_their_watches_again() {
    run(async |cluster| {
        let (gateway, writer) = (Gateway::start(cluster).await, start(cluster).await);
        let (tree, mut client) = (namespace(&writer, "tree").await, gateway.owner("/mine").await);
        tree.handle().keep_history(History::Bytes(0)).await.unwrap();
        client.send(op::GET_DATA, |out| out.text("/mine").flag(true));
        client.receive().await.unwrap();

        let cut = cluster.cut(&[gateway.process.machine], &cluster.servers());
        tree.set("/mine", "unseen", None).await.unwrap();
        tree.handle().checkpoint().await.unwrap();
        drop(cut);
        timeout(TIMEOUT / 4, client.receive()).await.unwrap().expect_err("it is dropped");
        let zxid = client.session.zxid;
        let mut client = gateway.attach(&client.session).await.unwrap();
        client.send(op::SET_WATCHES, |out| out.long(zxid).list(["/mine"], Put::text).int(0).int(0));
        assert_eq!(client.receive().await.unwrap().xid, EVENT_XID);
    });
}

#[test]
fn a_move_whose_writer_dies_is_whole_or_not_at_all() {
    run(async |cluster| {
        for (path, spoilt) in [("/moved", false), ("/kept", true)] {
            let writer = start_patient(cluster).await;
            let (left, right) =
                (namespace(&writer, "left").await, namespace(&writer, "right").await);
            left.create(path, "data", Mode::default()).await.unwrap();
            let mut transaction = writer.begin();
            left.move_in(&mut transaction, path, &right, path).await.unwrap();
            if spoilt {
                left.set(path, "data", None).await.unwrap();
            }
            die_after_commit(cluster, writer, transaction).await;

            // Each reader hosts only one of the two.
            for (name, is_there) in [("right", !spoilt), ("left", spoilt)] {
                let found = namespace(&start(cluster).await, name).await.get(path).await;
                let wanted = if is_there { Ok(b"data".into()) } else { Err(Some(Refusal::NoNode)) };
                assert_eq!(found.map(|(data, _)| data).map_err(|error| error.refusal()), wanted);
            }
        }
    });
}

#[test]
fn a_program_that_is_cut_off_doubts_its_session_before_it_is_expired() {
    run(async |cluster| {
        let (leader, rival) = (start(cluster).await, start(cluster).await);
        let session = namespace(&leader, "tree").await.session(TIMEOUT).await.unwrap();
        let rival = namespace(&rival, "tree").await.session(TIMEOUT).await.unwrap();
        session.create("/mine", "", Mode::new(Lifetime::Ephemeral)).await.unwrap();
        let _cut = cluster.cut(&[leader.machine], &cluster.servers());
        assert_eq!(session.ended().await, Err(Error::Unconfirmed));
        assert_eq!(version(&rival).await, Some(0));
        rival.wait_for(|nodes| nodes.get("/mine").err()).await.unwrap();
    });
}
