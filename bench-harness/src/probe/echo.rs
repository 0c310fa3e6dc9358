//! Loopback, and what a server's loop costs: an echo server on one thread, and a client on another.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{panic, thread};

use milonga_local::Doing;
use nix::time::ClockId;
use serde::Serialize;

use crate::echo::EchoServer;
use crate::profile::NetworkProfile;
use crate::{Latency, Result};

pub(super) const SMALL: usize = 16;
pub(super) const CONNECTIONS: usize = 32;
/// It fits in a socket's buffers, so a client can send all of it before it reads.
const LARGE: usize = 32 << 10;
const IO_TIMEOUT: Duration = Duration::from_secs(10);

/// Calls the server at an address.
type Caller<'a> = &'a dyn Fn(SocketAddr) -> io::Result<Echoes>;
/// Runs an echo server on another thread, for a caller that makes so many connections.
type Serve = fn(usize, Caller) -> io::Result<Echoes>;

const LOOPS: &[(&str, Serve)] = &[
    ("milonga", on_reactor),
    #[cfg(feature = "reference-loops")]
    ("tokio-uring", super::reference::on_tokio_uring),
    #[cfg(feature = "reference-loops")]
    ("glommio", super::reference::on_glommio),
];

/// How one kind of loop echoes small messages.
#[derive(Clone, Debug, Serialize)]
pub struct Loop {
    /// Whose it is.
    pub name: &'static str,
    /// The median, of one message at a time.
    pub round_trip_us: f64,
    /// With one message in flight on each of many connections.
    pub requests_per_s: f64,
    /// The server's CPU time for each of those.
    pub cpu_us_per_request: f64,
}

struct Echoes {
    per_s: f64,
    server_cpu_each: f64,
    /// Of one message on every connection.
    rounds: Latency,
}

pub(super) fn measure(each: Duration) -> Result<(NetworkProfile, Vec<Loop>)> {
    let measure = |&(name, serve): &(&'static str, Serve)| {
        let run =
            |connections| echo(serve, connections, SMALL, each).doing(&format!("echo on {name}"));
        let (alone, many) = (run(1)?, run(CONNECTIONS)?);
        Ok(Loop {
            name,
            round_trip_us: alone.rounds.quantile(0.5).as_secs_f64() * 1e6,
            requests_per_s: many.per_s,
            cpu_us_per_request: many.server_cpu_each * 1e6,
        })
    };
    let loops: Vec<_> = LOOPS.iter().map(measure).collect::<Result<_>>()?;
    let link = echo(on_reactor, 8, LARGE, each).doing("echo on milonga")?.per_s * LARGE as f64;
    Ok((
        NetworkProfile { link, between_racks: link, round_trip: loops[0].round_trip_us / 1e6 },
        loops,
    ))
}

fn echo(serve: Serve, connections: usize, bytes: usize, time: Duration) -> io::Result<Echoes> {
    serve(connections, &|address| call(address, connections, bytes, time))
}

fn call(
    address: SocketAddr,
    connections: usize,
    bytes: usize,
    time: Duration,
) -> io::Result<Echoes> {
    let connect = |_| {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(IO_TIMEOUT))?;
        socket.set_read_timeout(Some(IO_TIMEOUT)).map(|()| socket)
    };
    let sockets: Vec<_> = (0..connections).map(connect).collect::<io::Result<_>>()?;
    let (mut message, mut answer) = (vec![0; bytes], vec![0; bytes]);
    fastrand::fill(&mut message);
    let (mut rounds, before, start) = (Latency::default(), others_cpu()?, Instant::now());
    while rounds.count() == 0 || start.elapsed() < time {
        let began = Instant::now();
        sockets.iter().try_for_each(|mut socket| socket.write_all(&message))?;
        for mut socket in &sockets {
            socket.read_exact(&mut answer)?;
            if answer != message {
                return Err(io::Error::other("the echo is not what was sent"));
            }
        }
        rounds.record(began.elapsed());
    }
    let count = (rounds.count() * connections as u64) as f64;
    Ok(Echoes {
        per_s: count / start.elapsed().as_secs_f64(),
        server_cpu_each: others_cpu()?.saturating_sub(before).as_secs_f64() / count,
        rounds,
    })
}

/// The CPU time of this process's other threads, so that a loop's helpers are counted with it.
fn others_cpu() -> io::Result<Duration> {
    let own = Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?);
    Ok(Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?).saturating_sub(own))
}

fn on_reactor(_: usize, call: Caller) -> io::Result<Echoes> {
    let server = EchoServer::bind()?;
    let (address, stopper) = (server.address, server.reactor.stopper());
    let serving = thread::Builder::new().spawn(|| server.serve())?;
    let echoes = call(address);
    stopper.stop();
    serving.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).and(echoes)
}
