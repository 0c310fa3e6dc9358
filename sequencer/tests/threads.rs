//! A real sequencer, on real threads and sockets.

mod common;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Barrier;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::BytesMut;
use milonga_protocol::wire::frame::{self, CallId};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::limits::MAX_WAIT;
use milonga_protocol::wire::{Epoch, EpochId, Offset, Refusal, Reply, Request, StreamId, Wait};
use milonga_server::reactor::{Reactor, Stopper, Threads};
use milonga_server::shell::ServerIdentity;

use common::{BASE, CLUSTER, History, OTHER_PROCESS, PROCESS, Token, layout, stream};

const EPOCH: EpochId = EpochId::new(common::UNIT, Epoch(1));
/// Turns a hang into a failure. It is less than [`MAX_WAIT`], so a lost wake-up is one too.
const PATIENCE: Duration = Duration::from_secs(20);

struct Running {
    address: SocketAddr,
    stopper: Stopper,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    fn start(threads: usize) -> Self {
        let threads = Threads { count: threads.try_into().unwrap(), cpus: Vec::new() };
        let reactor = Reactor::bind("127.0.0.1:0", threads).unwrap();
        let (address, stopper) = (reactor.address().unwrap(), reactor.stopper());
        let identity = ServerIdentity { cluster: CLUSTER, process: PROCESS, pid: 0 };
        let thread = thread::spawn(move || {
            milonga_sequencer::serve(
                milonga_server::shell::ServerListener::new(reactor, None),
                identity,
            )
            .unwrap()
        });
        Self { address, stopper, thread: Some(thread) }
    }

    /// Connections go to the cores in turn.
    fn connect(&self) -> Peer {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&Greeting::new(ConnectionRole::Control, Some(CLUSTER)).encode()).unwrap();
        socket.read_exact(&mut [0; Greeting::LEN]).unwrap();
        Peer { socket, input: BytesMut::new() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopper.stop();
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "the sequencer failed");
    }
}

struct Peer {
    socket: TcpStream,
    input: BytesMut,
}

impl Peer {
    fn send(&mut self, requests: &[Request]) {
        let mut output = Vec::new();
        (0..).zip(requests).for_each(|(id, request)| frame::encode(id, request, &mut output));
        self.socket.write_all(&output).unwrap();
    }

    fn receive(&mut self) -> (CallId, Reply) {
        loop {
            if let Some(reply) = frame::decode(&mut self.input).unwrap() {
                return reply;
            }
            let mut bytes = [0; 4096];
            let count = self.socket.read(&mut bytes).unwrap();
            assert_ne!(count, 0, "the sequencer hung up");
            self.input.extend_from_slice(&bytes[..count]);
        }
    }

    fn call(&mut self, request: Request) -> Reply {
        self.send(&[request]);
        self.receive().1
    }

    fn announce(&mut self) {
        assert_eq!(self.call(Request::Announce(layout(EPOCH.epoch.0, BASE, PROCESS))), Reply::Done);
    }
}

/// A stream, and the tail and last offset that were given for it.
type Observation = (StreamId, Offset, Option<Offset>);

/// Pipelines requests for tokens on a few hot streams and many new ones, with tail queries between.
fn load(peer: &mut Peer, client: u128) -> (Vec<Token>, Vec<Observation>) {
    let (mut tokens, mut sightings) = (Vec::<Token>::new(), Vec::new());
    for round in 0..200 {
        let request = |n: u128| {
            let hot = (0..3).filter(|bit| (n + client) >> bit & 1 == 1);
            let streams = hot.chain(n.is_multiple_of(8).then_some(3 + round));
            let streams = |count| streams.map(|it| (stream(it), (it % count) as u32)).collect();
            let (stream, from) = (Some(stream(n % 3)), Offset(0));
            match n % 5 {
                0 => Request::Tail { epoch: EPOCH, stream, from, wait: Wait::NONE },
                count => Request::Tokens {
                    epoch: EPOCH,
                    count: count as u32,
                    streams: streams(count),
                    load: Default::default(),
                },
            }
        };
        let requests: Vec<_> = (0..32).map(request).collect();
        let known = tokens.last().map_or(Offset(0), |token| token.granted.first);
        peer.send(&requests);
        for _ in &requests {
            let (id, reply) = peer.receive();
            match (&requests[id as usize], reply) {
                (Request::Tokens { count, streams, .. }, reply) => {
                    tokens.push(Token::new(*count, streams, reply));
                }
                (Request::Tail { stream, .. }, Reply::Tail { tail, last }) => {
                    assert!(tail > known, "the tail is behind a token");
                    sightings.push((stream.unwrap(), tail, last));
                }
                (request, reply) => panic!("{request:?} got {reply:?}"),
            }
        }
    }
    assert!(tokens.is_sorted_by_key(|token| token.granted.first), "one connection's offsets fell");
    (tokens, sightings)
}

fn offsets_times_and_backpointers_agree(threads: usize) {
    const CLIENTS: usize = 16;
    let sequencer = Running::start(threads);
    let peers: Vec<_> = (0..CLIENTS).map(|_| sequencer.connect()).collect();
    let start = &Barrier::new(CLIENTS);
    let (tokens, sightings): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let client = |(client, mut peer): (u128, Peer)| {
            scope.spawn(move || {
                start.wait();
                // All announce the epoch, while the first to do so are already taking tokens.
                peer.announce();
                load(&mut peer, client)
            })
        };
        let clients: Vec<_> = (0..).zip(peers).map(client).collect();
        clients.into_iter().map(|client| client.join().unwrap()).unzip()
    });
    let history = History::check(tokens.into_iter().flatten().collect());
    for (stream, tail, last) in sightings.into_iter().flatten() {
        assert_eq!(last, history.last(stream, tail));
    }
}

#[test]
fn offsets_times_and_backpointers_agree_on_one_thread() {
    offsets_times_and_backpointers_agree(1);
}

#[test]
fn offsets_times_and_backpointers_agree_on_eight_threads() {
    offsets_times_and_backpointers_agree(8);
}

#[test]
fn followers_on_other_threads_miss_no_grant_and_no_announcement() {
    let sequencer = Running::start(8);
    let mut writer = sequencer.connect();
    let mut followers: Vec<_> = (0..7).map(|_| sequencer.connect()).collect();
    writer.announce();
    let follow = |stream, from| Request::Tail { epoch: EPOCH, stream, from, wait: MAX_WAIT.into() };

    // Nothing orders a round's queries and its grant, and every other round has a new stream.
    for offset in (BASE.0..BASE.0 + 300).map(Offset) {
        let stream = stream((offset.0 / 2).into());
        for (index, follower) in followers.iter_mut().enumerate() {
            follower.send(&[follow((index > 1).then_some(stream), offset)]);
        }
        writer.call(Request::Tokens {
            epoch: EPOCH,
            count: 1,
            streams: vec![(stream, 0)],
            load: Default::default(),
        });
        for follower in &mut followers {
            let (_, reply) = follower.receive();
            assert!(
                matches!(reply, Reply::Tail { tail, .. } if tail == offset.next()),
                "{reply:?}"
            );
        }
    }

    followers.iter_mut().for_each(|follower| follower.send(&[follow(None, Offset::END)]));
    writer.call(Request::Announce(layout(2, BASE, OTHER_PROCESS)));
    for follower in &mut followers {
        assert_eq!(follower.receive().1, Refusal::WrongEpoch.into());
    }
}
