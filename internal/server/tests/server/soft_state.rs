use std::time::Duration;

use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::limits::MAX_WAIT;
use milonga_protocol::wire::{Address, Epoch, Offset, Refusal, Reply, Report, Request};
use milonga_server::shell::limits::{ALLOWANCE, MAX_REPORTS};

use crate::stage::{Stage, layout, ping};

fn ask(after: u64, wait: Duration) -> Request {
    Request::Layout { after: Epoch(after), wait: wait.into() }
}

fn address(number: usize) -> Address {
    format!("controller-{number:04}:1").parse().unwrap()
}

fn gossip(controller: usize, suspects: usize) -> Request {
    let suspects = (0..suspects).map(address).collect();
    Request::Gossip(Report { suspects, ..Report::new(address(controller)) })
}

fn reporters(reply: Reply) -> Vec<Address> {
    let Reply::Reports(reports) = reply else { panic!("got {reply:?}") };
    reports.into_iter().map(|(report, _)| report.controller).collect()
}

#[test]
fn a_client_on_any_core_waits_for_a_later_layout() {
    let stage = Stage::start(3);
    let mut clients = [(); 3].map(|()| stage.connect(ConnectionRole::Client));
    let mut control = stage.connect(ConnectionRole::Control);
    // The second is too large for a reply's allowance.
    for (epoch, padding) in [(1, 0), (2, 4 * ALLOWANCE)] {
        for client in &mut clients {
            client.send([ask(epoch - 1, MAX_WAIT)]);
            assert_eq!(client.call(ask(epoch - 1, Duration::ZERO)), Reply::Layout(None));
            assert_eq!(client.call(ping()), Reply::Done);
        }
        control.call(Request::Announce(layout(epoch, padding).into()));
        for client in &mut clients {
            let expected = Reply::Layout(Some(layout(epoch, padding).into()));
            assert_eq!(client.receive().unwrap().1, expected);
        }
    }
}

#[test]
fn an_old_layout_is_no_news() {
    let stage = Stage::start(1);
    let mut control = stage.connect(ConnectionRole::Control);
    for epoch in [2, 1] {
        control.call(Request::Announce(layout(epoch, 0).into()));
    }
    assert_eq!(control.call(ask(2, Duration::from_millis(1))), Reply::Layout(None));
    assert_eq!(control.call(ask(0, MAX_WAIT)), Reply::Layout(Some(layout(2, 0).into())));
}

#[test]
fn controllers_on_any_core_get_each_others_reports() {
    let stage = Stage::start(2);
    let [mut first, mut second] = [(); 2].map(|()| stage.connect(ConnectionRole::Control));
    assert_eq!(reporters(first.call(gossip(1, 0))), []);
    assert_eq!(reporters(second.call(gossip(2, 3))), [address(1)]);
    assert_eq!(reporters(first.call(gossip(1, 0))), [address(2)]);
    assert!(matches!(first.call(gossip(1, 2000)), Reply::Refused(Refusal::Invalid(_))));
}

#[test]
fn a_controller_is_given_each_requested_range_once_in_rising_order() {
    let stage = Stage::start(2);
    let mut control = stage.connect(ConnectionRole::Control);
    let mut reader = stage.connect(ConnectionRole::Client);
    let [early, late] = [Offset(3)..Offset(5), Offset(8)..Offset(20)];
    for range in [&late, &early, &late] {
        assert_eq!(reader.call(Request::RequestFill(range.clone())), Reply::Done);
    }
    let mut take = |wait: Duration| control.call(Request::FillRequests(wait.into()));
    assert_eq!(take(MAX_WAIT), Reply::FillRequests(vec![early, late]));
    assert_eq!(take(Duration::from_millis(1)), Reply::FillRequests(Vec::new()));
}

#[test]
fn one_report_makes_way_for_one_more() {
    let stage = Stage::start(1);
    let mut control = stage.connect(ConnectionRole::Control);
    // In one batch, so that all are of the same age.
    control.send((0..=MAX_REPORTS).map(|controller| gossip(controller, 0)));
    let (_, last) = (0..=MAX_REPORTS).map(|_| control.receive().unwrap()).last().unwrap();
    assert_eq!(reporters(last), (1..MAX_REPORTS).map(address).collect::<Vec<_>>());
}
