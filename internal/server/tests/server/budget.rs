use std::collections::BTreeSet;
use std::iter::repeat_n;
use std::thread;
use std::time::Duration;

use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::limits::{MAX_PAGE_BYTES, MAX_PAYLOAD, MAX_WAIT};
use milonga_protocol::wire::{Offset, Reply, Scan, UnitOp};
use milonga_server::shell::limits::{ALLOWANCE, BUDGET, MAX_ORPHANED, MAX_UNSENT, WAITING_BUDGET};

use crate::stage::{Stage, ping, read, release, unit, write};

/// More than the kernel keeps for a loopback connection that is not being read.
const SOCKET_BUFFERS: usize = 16 << 20;
const MAX_WAITING: usize = WAITING_BUDGET / ALLOWANCE;

fn unread_replies_are_bounded_and_none_is_lost(len: usize) {
    let count = 8 * BUDGET / len;
    for cores in [1, 8] {
        let stage = Stage::start(cores);
        let mut hog = stage.connect(ConnectionRole::Client);
        let mut sender = hog.sender();
        thread::scope(|scope| {
            scope.spawn(|| sender.send(repeat_n(read(len, Duration::ZERO), count)));
            let made = stage.settled_entry_bytes(MAX_UNSENT);
            assert!(made <= BUDGET + len + SOCKET_BUFFERS, "{made} bytes of replies were made");

            let answered = (0..count).map(|_| match hog.receive().unwrap() {
                (id, Reply::Entry(entry)) if entry.body.len() == len => id,
                (id, _) => panic!("call {id} got the wrong reply"),
            });
            assert_eq!(answered.collect::<BTreeSet<_>>().len(), count);
        });
    }
}

#[test]
fn a_client_that_does_not_read_small_replies_is_held_to_its_budget() {
    unread_replies_are_bounded_and_none_is_lost(ALLOWANCE);
}

#[test]
fn a_client_that_does_not_read_deferred_replies_is_held_to_its_budget() {
    unread_replies_are_bounded_and_none_is_lost(MAX_PAYLOAD);
}

#[test]
fn requests_in_progress_stop_the_reading_of_their_connection() {
    const LEN: usize = 1 << 20;
    const COUNT: usize = 3 * BUDGET / LEN;
    for cores in [1, 8] {
        let stage = Stage::start(cores);
        let mut writer = stage.connect(ConnectionRole::Client);
        let mut sender = writer.sender();
        thread::scope(|scope| {
            scope.spawn(|| sender.send(repeat_n(write(LEN), COUNT)));
            assert_eq!(stage.settled_entry_bytes(BUDGET), BUDGET);
            stage.connect(ConnectionRole::Client).call(release());
            (0..COUNT as u64).for_each(|id| assert_eq!(writer.receive(), Some((id, Reply::Done))));
        });
    }
}

#[test]
fn scans_in_progress_are_charged_for_their_pages() {
    let pages = BUDGET / MAX_PAGE_BYTES as usize;
    let scan = || unit(UnitOp::Scan(Scan::new(Offset(0)..Offset(1), u32::MAX)));
    let stage = Stage::start(1);
    let mut reader = stage.connect(ConnectionRole::Client);
    reader.send(repeat_n(scan(), pages - 1).chain([write(1), scan(), write(2)]));
    assert_eq!(stage.settled_entry_bytes(1), 1);
    stage.connect(ConnectionRole::Client).call(release());
    assert_eq!(stage.settled_entry_bytes(3), 3);
}

#[test]
fn waiting_requests_hold_up_nothing_and_any_too_many_do_not_wait() {
    let stage = Stage::start(2);
    let mut peer = stage.connect(ConnectionRole::Client);
    peer.send(repeat_n(read(0, MAX_WAIT), MAX_WAITING));
    assert!(matches!(peer.call(read(0, MAX_WAIT)), Reply::Entry(_)));

    // They have taken none of the budget: a request is admitted with almost all of it in use.
    peer.send(repeat_n(write(MAX_PAYLOAD - ALLOWANCE), BUDGET / MAX_PAYLOAD));
    assert_eq!(peer.call(ping()), Reply::Done);

    peer.send([release()]);
    for _ in 0..MAX_WAITING + BUDGET / MAX_PAYLOAD + 1 {
        assert_eq!(peer.receive().unwrap().1, Reply::Done);
    }
    assert_eq!(peer.call(read(0, MAX_WAIT)), Reply::Done, "answered requests still count");
}

#[test]
fn a_reply_to_a_closed_connection_reaches_no_one_else() {
    let stage = Stage::start(1);
    let mut gone = stage.connect(ConnectionRole::Client);
    gone.send([write(1), read(0, MAX_WAIT)]);
    gone.call(ping());
    gone.stop_sending();
    assert_eq!(gone.receive(), None);
    let mut next = stage.connect(ConnectionRole::Client);
    for request in [ping(), ping(), release(), ping()] {
        assert_eq!(next.call(request), Reply::Done);
    }
}

#[test]
fn reconnecting_is_no_way_around_the_budget() {
    let stage = Stage::start(1);
    for _ in 0..MAX_ORPHANED / MAX_PAYLOAD {
        let mut gone = stage.connect(ConnectionRole::Client);
        gone.send([write(MAX_PAYLOAD)]);
        gone.call(ping());
        gone.stop_sending();
        assert_eq!(gone.receive(), None);
    }
    assert_eq!(stage.connect(ConnectionRole::Client).receive(), None);
    assert_eq!(stage.connect(ConnectionRole::Control).call(release()), Reply::Done);
    assert_eq!(stage.connect(ConnectionRole::Client).call(ping()), Reply::Done);
}
