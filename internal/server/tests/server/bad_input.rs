use milonga_protocol::wire::handshake::{ConnectionRole, Greeting, HandshakeError, VERSION};
use milonga_protocol::wire::limits::MAX_FRAME;
use milonga_protocol::wire::{
    ClusterId, FORMAT, Layout, Refusal, Reply, Report, Request, UnitOp, frame,
};

use crate::peer::Peer;
use crate::stage::{CLUSTER, Stage, layout, ping, unit, write};

fn is_invalid(reply: Reply) -> bool {
    matches!(reply, Reply::Refused(Refusal::Invalid(_)))
}

#[test]
fn a_connection_may_ask_nothing_until_it_is_granted_rights() {
    let stage = Stage::start_closed();
    let mut peer = stage.connect(ConnectionRole::Control);
    for request in [Request::Status, ping(), write(1), unit(UnitOp::Seal)] {
        assert_eq!(peer.call(request), Reply::Refused(Refusal::Forbidden));
    }
}

#[test]
fn a_bad_frame_ends_its_connection_and_no_other() {
    let stage = Stage::start(1);
    let mut bystander = stage.connect(ConnectionRole::Client);
    let oversized = (MAX_FRAME as u32 + 1).to_le_bytes();
    for (fault, bytes) in [
        ("empty", &[0, 0, 0, 0][..]),
        ("an unknown request", &[2, 0, 0, 0, 1, 99]),
        ("a message longer than its frame", &[3, 0, 0, 0, 1, 4, 1]),
        (
            "a count of streams that are not there",
            &[9, 0, 0, 0, 1, 4, 1, 1, 255, 255, 255, 255, 15],
        ),
        ("bytes after the message", &[3, 0, 0, 0, 1, 1, 0]),
        ("oversized", &oversized),
        ("the largest length", &[255; 4]),
    ] {
        let mut peer = stage.connect(ConnectionRole::Client);
        peer.write(bytes);
        assert_eq!(peer.receive(), None, "{fault}");
        assert_eq!(bystander.call(ping()), Reply::Done);
    }
}

#[test]
fn a_truncated_frame_is_never_handled_and_holds_up_no_one() {
    let stage = Stage::start(1);
    let mut peer = stage.connect(ConnectionRole::Client);
    let mut bytes = Vec::new();
    frame::encode(0, &write(100), &mut bytes);
    peer.write(&bytes[..bytes.len() - 1]);
    assert_eq!(stage.settled_entry_bytes(0), 0);
    peer.stop_sending();
    assert_eq!(peer.receive(), None);
    assert_eq!(stage.settled_entry_bytes(0), 0);
}

#[test]
fn a_greeting_and_a_frame_can_come_a_byte_at_a_time() {
    let stage = Stage::start(1);
    let (mut peer, mut other) =
        (Peer::connect(stage.address), stage.connect(ConnectionRole::Client));
    let mut bytes = Greeting::new(ConnectionRole::Client, None).encode().to_vec();
    frame::encode(0, &write(3), &mut bytes);
    for byte in bytes {
        peer.write(&[byte]);
        other.call(ping());
    }
    assert_eq!(stage.settled_entry_bytes(3), 3);
}

#[test]
fn a_peer_that_cannot_be_served_is_told_why() {
    let stage = Stage::start(1);
    let client = Greeting::new(ConnectionRole::Client, Some(CLUSTER));
    let server = Greeting::new(ConnectionRole::Server, Some(CLUSTER));
    for (greeting, why) in [
        (
            Greeting { oldest: VERSION + 1, newest: VERSION + 1, ..client },
            HandshakeError::Version { oldest: server.oldest, newest: server.newest },
        ),
        (
            Greeting { oldest: 1, newest: 1, ..client },
            HandshakeError::Version { oldest: 2, newest: VERSION },
        ),
        (
            Greeting { cluster: Some(ClusterId::named("other")), ..client },
            HandshakeError::OtherCluster,
        ),
        (server, HandshakeError::NotMilonga),
    ] {
        let mut peer = Peer::connect(stage.address);
        assert_eq!(greeting.agree(&peer.greet(greeting)), Err(why));
        assert_eq!(peer.receive(), None);
    }
}

#[test]
fn a_client_with_no_cluster_learns_it() {
    let stage = Stage::start(1);
    let mut peer = Peer::connect(stage.address);
    assert_eq!(peer.greet(Greeting::new(ConnectionRole::Client, None)).cluster, Some(CLUSTER));
    assert_eq!(peer.call(ping()), Reply::Done);
}

#[test]
fn another_protocol_and_silence_are_hung_up_on() {
    let stage = Stage::start(1);
    let mut greeted = stage.connect(ConnectionRole::Client);
    for bytes in [&b"GET / HTTP/1.1\r\n"[..], b"milo"] {
        let mut peer = Peer::connect(stage.address);
        peer.write(bytes);
        assert_eq!(peer.receive(), None);
    }
    assert_eq!(greeted.call(ping()), Reply::Done, "a connection that greeted may be idle");
}

#[test]
fn only_a_control_connection_may_reconfigure() {
    let stage = Stage::start(1);
    let (mut client, mut control) =
        (stage.connect(ConnectionRole::Client), stage.connect(ConnectionRole::Control));
    let report = Report::new("a:1".parse().unwrap());
    for request in [
        Request::Announce(layout(1, 0).into()),
        Request::Gossip(report),
        unit(UnitOp::Seal),
        unit(UnitOp::Install(layout(1, 0).into())),
        unit(UnitOp::EndDoubt { complete: true }),
        unit(UnitOp::Discard(Vec::new())),
        unit(UnitOp::Cover(Default::default())),
    ] {
        assert!(is_invalid(client.call(request.clone())), "{request:?}");
        assert!(!is_invalid(control.call(request)));
    }
}

#[test]
fn a_handler_never_sees_a_layout_that_is_broken_foreign_or_too_new() {
    let stage = Stage::start(1);
    let mut control = stage.connect(ConnectionRole::Control);
    for layout in [
        Layout { extents: Vec::new(), ..layout(1, 0) },
        Layout { format: FORMAT + 1, ..layout(1, 0) },
        Layout { cluster: ClusterId::named("other"), ..layout(1, 0) },
    ] {
        assert!(is_invalid(control.call(Request::Announce(layout.clone().into()))));
        assert!(is_invalid(control.call(unit(UnitOp::Install(layout.into())))));
    }
}
