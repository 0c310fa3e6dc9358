use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use crate::running::{Event, PATIENCE, Running, Script};

const CORES: usize = 8;

#[test]
fn mail_keeps_its_order_through_full_inboxes() {
    // A core's messages are all sent before it next reads any, and are several inboxes' worth.
    const MESSAGES: usize = 5000;
    let (finish, finished) = mpsc::channel();
    let start = Arc::new(Barrier::new(CORES));
    let core = |core| {
        let (finish, mut start, mut expected) = (finish.clone(), Some(start.clone()), [0; CORES]);
        Script::new(move |host, event| match event {
            Event::Turn(_) => {
                let Some(start) = start.take() else { return };
                for number in 0..MESSAGES {
                    (0..CORES).for_each(|to| host.post(to, (core, number)));
                }
                start.wait();
            }
            Event::Message((from, number)) => {
                assert_eq!(number, expected[from]);
                expected[from] += 1;
                if expected == [MESSAGES; CORES] {
                    finish.send(()).unwrap();
                }
            }
            _ => {}
        })
    };
    let _running = Running::start(Vec::new(), (0..CORES).map(core).collect());
    (0..CORES).for_each(|_| finished.recv_timeout(PATIENCE).unwrap());
}

/// With one message in flight, every core is falling asleep as its message comes, and one lost
/// wake-up stops them all.
#[test]
fn mail_wakes_a_sleeping_core() {
    let (finish, finished) = mpsc::channel();
    let core = |core| {
        let (finish, mut first) = (finish.clone(), (core == 0).then_some(5000));
        Script::new(move |host, event| match event {
            Event::Turn(_) => first.take().into_iter().for_each(|hops| host.post(0, hops)),
            Event::Message(0) => finish.send(()).unwrap(),
            Event::Message(hops) => host.post((core + 1) % CORES, hops - 1),
            _ => {}
        })
    };
    let _running = Running::start(Vec::new(), (0..CORES).map(core).collect());
    finished.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn an_idle_core_sleeps_until_its_deadline() {
    let (finish, finished) = mpsc::channel();
    let (mut turns, mut alarm) = (0, None);
    let service = Script::<()>::new(move |host, event| {
        let Event::Turn(deadline) = event else { return };
        turns += 1;
        match *alarm.get_or_insert(host.now() + Duration::from_millis(20)) {
            alarm if alarm > host.now() => *deadline = Some(alarm),
            _ => finish.send(turns).unwrap(),
        }
    });
    let _running = Running::start(Vec::new(), vec![service]);
    assert!(finished.recv_timeout(PATIENCE).unwrap() < 10, "it polled");
}
