//! What a writer makes of [`Reply::Taken`], with the test as both units of its chain.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use milonga_protocol::transport::{Dialer, Landing, Peers, Routes};
use milonga_protocol::wire::frame::{self, CallId};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use crate::frames::encoded;

const CLUSTER: ClusterId = ClusterId::from_bytes([1; 16]);
const HEAD: UnitId = UnitId::from_bytes([2; 16]);
const LAST: UnitId = UnitId::from_bytes([3; 16]);
const HELD: Reply = Reply::Held(Stamp::Data(Epoch(1)));
/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(20);

/// One node with both units, so that one connection puts every message in order.
struct Node {
    socket: TcpStream,
    input: BytesMut,
    routes: Arc<Routes>,
    append: JoinHandle<Landing>,
    /// The call to the head.
    proposal: CallId,
}

impl Node {
    /// Starts an append, and takes its proposal.
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address: Address = listener.local_addr().unwrap().to_string().parse().unwrap();
        let mut layout = Layout::of_one(CLUSTER, HEAD, address.clone());
        layout.members.push(Member::new(LAST, address));
        layout.extents[0].chains[0].units.push(LAST);
        let dialer = Dialer { patience: PATIENCE, ..Dialer::new(ConnectionRole::Client, None) };
        let routes = Arc::new(Routes::new(layout.into(), &mut Peers::new(dialer)));

        let entry = Entry::data(Offset(0), Epoch(1), Timestamp(1), &[], "payload".into());
        let part = Write::new(WriteMode::Propose, Batch::of(Offset(0), &entry));
        let chain = routes.open_chains()[0].clone();
        let append = tokio::spawn(async move { chain.append(&part, || ()).await });

        let (mut socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        socket.read_exact(&mut [0; Greeting::LEN]).await.unwrap();
        let greeting = Greeting::new(ConnectionRole::Server, Some(CLUSTER));
        socket.write_all(&greeting.encode()).await.unwrap();
        let mut node = Self { socket, input: BytesMut::new(), routes, append, proposal: 0 };
        assert!(matches!(node.receive().await, (_, Request::Introduce(_))));
        node.proposal = node.expect_write(HEAD, WriteMode::Propose, true).await;
        node
    }

    async fn receive(&mut self) -> (CallId, Request) {
        loop {
            if let Some(call) = frame::decode(&mut self.input).unwrap() {
                return call;
            }
            let read = tokio::time::timeout(PATIENCE, self.socket.read_buf(&mut self.input));
            assert_ne!(read.await.unwrap().unwrap(), 0, "the writer hung up");
        }
    }

    async fn expect_write(&mut self, to: UnitId, mode: WriteMode, says_taken: bool) -> CallId {
        let (id, Request::Unit { unit, op: UnitOp::Write(write), .. }) = self.receive().await
        else {
            panic!("not a write");
        };
        assert_eq!((unit, write.mode, write.says_taken), (to, mode, says_taken));
        id
    }

    async fn expect_relay(&mut self) -> CallId {
        self.expect_write(LAST, WriteMode::Relay, false).await
    }

    async fn reply(&mut self, id: CallId, reply: Reply) {
        self.socket.write_all(&encoded(id, &reply)).await.unwrap();
    }

    /// Returns when the writer has acted on every reply so far, and fails if it sent anything.
    async fn expect_silence(&mut self) {
        for _ in 0..2 {
            let unit = self.routes.unit(HEAD).clone();
            let confirmed = tokio::spawn(async move { unit.confirm().await });
            let (id, request) = self.receive().await;
            assert!(matches!(request, Request::Unit { op: UnitOp::Confirm, .. }), "{request:?}");
            self.reply(id, Reply::Confirmed).await;
            confirmed.await.unwrap().unwrap();
        }
    }
}

#[tokio::test]
async fn a_part_is_relayed_once_it_is_taken_and_lands_only_when_every_unit_holds_it() {
    let mut node = Node::start().await;
    node.expect_silence().await;
    node.reply(node.proposal, Reply::Taken).await;
    let relay = node.expect_relay().await;
    node.reply(relay, HELD).await;
    node.expect_silence().await;
    assert!(!node.append.is_finished());
    node.reply(node.proposal, HELD).await;
    assert!(matches!(node.append.await.unwrap(), Landing::Held));
}

#[tokio::test]
async fn a_head_that_took_a_part_can_still_fail_it() {
    let mut node = Node::start().await;
    node.reply(node.proposal, Reply::Taken).await;
    let relay = node.expect_relay().await;
    node.reply(relay, HELD).await;
    node.reply(node.proposal, Refusal::OutOfService.into()).await;
    let landing = node.append.await.unwrap();
    assert!(matches!(landing, Landing::Interrupted(error) if error.is(&Refusal::OutOfService)));
}

#[tokio::test]
async fn a_head_need_not_say_taken_and_one_that_nobody_awaits_ends_no_call() {
    let mut node = Node::start().await;
    node.reply(node.proposal, HELD).await;
    let relay = node.expect_relay().await;
    for id in [node.proposal, relay, CallId::MAX] {
        node.reply(id, Reply::Taken).await;
    }
    node.expect_silence().await;
    assert!(!node.append.is_finished());
    node.reply(relay, HELD).await;
    assert!(matches!(node.append.await.unwrap(), Landing::Held));
}

#[tokio::test]
async fn a_part_that_the_head_declines_goes_no_further() {
    let mut node = Node::start().await;
    node.reply(node.proposal, Reply::Held(Stamp::Junk)).await;
    node.expect_silence().await;
    assert!(matches!(node.append.await.unwrap(), Landing::Declined));
}
