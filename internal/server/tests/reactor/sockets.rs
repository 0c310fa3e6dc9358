use std::io::{Read, Write};
use std::net::TcpStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use bytes::Buf;
use milonga_server::reactor::{Flow, Reactor, Threads, allowed_cpus};

use crate::running::{Event, PATIENCE, Running, Script, bind};

/// Echoes, and pauses while the peer is behind.
fn echo() -> Script<()> {
    Script::new(|host, event| match event {
        Event::Received(id, _, flow) if host.unsent(id) > 1 << 20 => *flow = Flow::Pause,
        Event::Received(id, input, _) => host.output(id).unwrap().extend(&input.split()),
        _ => {}
    })
}

fn read<const N: usize>(mut socket: &TcpStream) -> [u8; N] {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).unwrap();
    bytes
}

fn round_trip(mut socket: &TcpStream) {
    socket.write_all(b"e").unwrap();
    assert_eq!(read(socket), *b"e");
}

#[test]
fn bytes_come_back_whole_and_in_order() {
    for threads in [1, 8] {
        let running = Running::start(Vec::new(), (0..threads).map(|_| echo()).collect());
        let sockets: Vec<_> = (0..8).map(|_| running.connect()).collect();
        // More than a socket's buffers, so that sends are partial.
        let bytes: &Vec<u8> = &(0..2u32 << 20).flat_map(u32::to_le_bytes).collect();
        thread::scope(|scope| {
            for mut socket in &sockets {
                scope.spawn(move || socket.write_all(bytes).unwrap());
                scope.spawn(move || {
                    let mut echoed = vec![0; bytes.len()];
                    socket.read_exact(&mut echoed).unwrap();
                    assert!(echoed == *bytes);
                });
            }
        });
    }
}

#[test]
fn connections_are_dealt_to_the_cores_in_turn() {
    let core = |core: u8| {
        Script::<()>::new(move |host, event| {
            if let Event::Received(id, _, flow) = event {
                host.output(id).unwrap().push(core);
                *flow = Flow::Close;
            }
        })
    };
    let running = Running::start(Vec::new(), (0..3).map(core).collect());
    for expected in [0, 1, 2, 0] {
        let mut last_words = Vec::new();
        running.connect().read_to_end(&mut last_words).unwrap();
        assert_eq!(last_words, [expected]);
    }
}

#[test]
fn a_paused_connection_is_offered_its_input_again_only_after_output() {
    let (offers, offered) = mpsc::channel();
    let mut paused = None;
    let service = Script::<()>::new(move |host, event| {
        let Event::Received(id, input, flow) = event else { return };
        match input.first() {
            None => {}
            Some(b'p') => {
                offers.send(input.to_vec()).unwrap();
                match paused.replace(id) {
                    None => *flow = Flow::Pause,
                    Some(_) => input.advance(1),
                }
            }
            Some(b'r') => {
                input.advance(1);
                host.output(paused.unwrap()).unwrap().push(b'!');
            }
            Some(_) => host.output(id).unwrap().extend(&input.split()),
        }
    });
    let running = Running::start(Vec::new(), vec![service]);
    let (mut socket, mut other) = (running.connect(), running.connect());

    socket.write_all(b"p").unwrap();
    assert_eq!(offered.recv_timeout(PATIENCE).unwrap(), b"p");
    socket.write_all(b"more").unwrap();
    (0..10).for_each(|_| round_trip(&other));
    assert!(offered.try_recv().is_err(), "it was read while paused");

    other.write_all(b"r").unwrap();
    assert_eq!(read(&socket), *b"!more");
    assert_eq!(offered.try_recv().unwrap(), b"p");
}

#[test]
fn a_peer_that_vanishes_is_closed_even_while_paused() {
    let (closings, closed) = mpsc::channel();
    let mut watched = None;
    let service = Script::<()>::new(move |host, event| match event {
        Event::Received(id, _, flow) => {
            if watched.replace(id).is_none() {
                host.output(id).unwrap().resize(32 << 20, 0);
            }
            *flow = Flow::Pause;
        }
        Event::Turn(deadline) => {
            if watched.take_if(|id| host.output(*id).is_none()).is_some() {
                closings.send(()).unwrap();
            }
            *deadline = Some(host.now() + Duration::from_millis(1));
        }
        _ => {}
    });
    let running = Running::start(Vec::new(), vec![service]);
    read::<1>(&running.connect());
    closed.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn stopping_closes_every_connection() {
    let running = Running::start(Vec::new(), vec![echo(), echo()]);
    let sockets = [running.connect(), running.connect()];
    sockets.iter().for_each(round_trip);
    drop(running);
    for mut socket in sockets {
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_core_that_panics_takes_the_others_with_it() {
    let cores = vec![echo(), Script::new(|_, _| panic!("on purpose"))];
    assert!(
        panic::catch_unwind(AssertUnwindSafe(|| bind(2).run(&Default::default(), cores))).is_err()
    );
}

#[test]
fn a_core_runs_on_its_cpu_or_not_at_all() {
    let run = |cpu| {
        let threads = Threads { count: 1.try_into().unwrap(), cpus: vec![cpu] };
        let reactor = Reactor::bind("127.0.0.1:0", threads).unwrap();
        let stopper = reactor.stopper();
        let service = Script::<()>::new(move |_, _| {
            assert_eq!(allowed_cpus().unwrap(), [cpu]);
            stopper.stop();
        });
        reactor.run(&Default::default(), vec![service])
    };
    run(*allowed_cpus().unwrap().last().unwrap()).unwrap();
    assert!(run(1 << 20).unwrap_err().to_string().contains("cannot pin"));
}
