use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::{Batch, Offset, Reply, Request, UnitOp, Write, WriteMode};

use crate::stage::{Stage, ping, release, unit, write};

fn says_taken() -> Request {
    let write = Write::new(WriteMode::Propose, Batch::junk(Offset(0)..Offset(1)));
    unit(UnitOp::Write(Write { says_taken: true, ..write }))
}

#[test]
fn a_write_that_asks_is_told_that_it_was_taken_and_is_answered_later() {
    // With two, the handler is on another core than the connection.
    for cores in [1, 2] {
        let stage = Stage::start(cores);
        let mut peer = stage.connect(ConnectionRole::Client);
        peer.send([write(1), says_taken()]);
        assert_eq!(peer.receive(), Some((1, Reply::Taken)));
        assert_eq!(peer.call(ping()), Reply::Done);
        peer.send([release(), says_taken()]);
        for id in [0, 1, 3] {
            assert_eq!(peer.receive(), Some((id, Reply::Done)));
        }
        assert_eq!(
            [(); 2].map(|()| peer.receive().unwrap()),
            [(4, Reply::Taken), (4, Reply::Done)]
        );
    }
}
