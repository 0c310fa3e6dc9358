use std::thread::sleep;

use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::*;

use crate::peer::Peer;
use crate::stage::{Stage, ping, read};

fn list(peer: &mut Peer) -> Clients {
    let Reply::Clients(clients) = peer.call(Request::Clients) else { panic!("not a list") };
    clients
}

fn introduction(program: &str) -> Introduction {
    Introduction { process: ProcessId::from_bytes([3; 16]), pid: 4, program: program.into() }
}

fn frame_len(message: &impl frame::Message) -> u64 {
    let mut bytes = Vec::new();
    frame::encode(0, message, &mut bytes);
    bytes.len() as u64
}

#[test]
fn each_connection_of_every_core_is_listed_with_exactly_its_own_traffic() {
    let stage = Stage::start(3);
    let mut peers = [(); 4].map(|()| stage.connect(ConnectionRole::Client));
    let epoch = EpochId::default();
    let mut expected = Traffic { tokens: 7, refusals: 2, ..Traffic::default() };
    for request in [
        Request::Introduce(introduction("billing")),
        Request::Introduce(introduction(&"x".repeat(Clients::MAX_NAME + 1))),
        Request::Tokens { epoch, count: 7, streams: Vec::new(), load: Load::default() },
        Request::Attach("for a controller alone".into()),
        read(100_000, Default::default()),
    ] {
        expected.requests += 1;
        expected.bytes_in += frame_len(&request);
        expected.bytes_out += frame_len(&peers[1].call(request));
    }
    let address = peers[1].address();
    for asker in [0, 2] {
        let Clients { busiest, left_out, .. } = list(&mut peers[asker]);
        assert_eq!((busiest.len(), left_out), (4, 0));
        let first = busiest.iter().find(|it| it.peer == Some(address)).unwrap();
        assert_eq!((first.total, &first.introduction), (expected, &Some(introduction("billing"))));
        assert_eq!(
            busiest.iter().filter(|it| it.total == Traffic::default()).count(),
            2 - asker / 2
        );
    }
}

#[test]
fn a_long_list_keeps_those_that_are_busy_now_and_counts_the_rest() {
    // Each connection takes two of this process's descriptors.
    milonga_server::process::raise_file_limit();
    let stage = Stage::start(2);
    let connect = || stage.connect(ConnectionRole::Client);
    let mut once_busy = Vec::from_iter((0..Clients::MAX_LISTED).map(|_| connect()));
    for peer in &mut once_busy {
        peer.call(read(100_000, Default::default()));
    }
    let (mut asker, mut busy) = (connect(), connect());
    sleep(Clients::PERIOD);
    list(&mut asker);
    (0..10).for_each(|_| drop(busy.call(ping())));
    sleep(Clients::PERIOD);
    let Clients { busiest, left_out, .. } = list(&mut asker);
    assert_eq!((busiest.len(), left_out), (Clients::MAX_LISTED, 2));
    // The asker's own list of a moment ago weighs more.
    let found = busiest[..2].iter().find(|it| it.peer == Some(busy.address())).unwrap();
    assert_eq!(found.recent.requests, 10);
    assert!(found.period >= Clients::PERIOD && found.age >= 2 * Clients::PERIOD);
    assert!(busiest[2..].iter().all(|it| it.recent.requests == 0 && it.total.requests == 1));
}
