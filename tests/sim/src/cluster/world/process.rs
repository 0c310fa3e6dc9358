//! The event loop of a server: what the reactor is in production.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Instant;

use bytes::BytesMut;
use milonga_server::reactor::{ConnectionId, Flow, Service};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::timeout_at;
use turmoil::net::{TcpListener, TcpStream};

use super::host::{Event, SimHost};
use super::machine::PORT;
use super::tap::Tap;
use super::{Interface, Machine, World};

/// A server that is still busy after this many rounds in one instant will never be done.
const MAX_ROUNDS: usize = 100_000;

/// What a connection's task tells the loop.
enum News {
    Opened(Machine, UnboundedSender<Vec<u8>>),
    Bytes(Vec<u8>),
    Closed,
}

type Inbox = UnboundedSender<(ConnectionId, News)>;

struct Connection {
    core: usize,
    input: BytesMut,
    socket: UnboundedSender<Vec<u8>>,
}

struct Core<S> {
    service: S,
    /// When it needs a turn: at once after an event, or else when it asked for one.
    due: Option<Instant>,
}

struct Process<S: Service> {
    cores: Vec<Core<S>>,
    host: SimHost<S::Message>,
    connections: BTreeMap<ConnectionId, Connection>,
    tap: Tap,
}

/// Serves `cores` on this machine's port.
pub(super) async fn serve<S: Service>(
    world: Rc<World>,
    machine: Machine,
    cores: Vec<S>,
    host: SimHost<S::Message>,
) -> Infallible {
    let (inbox, mut news) = unbounded_channel();
    let listener = TcpListener::bind(("0.0.0.0", PORT)).await.expect("the port is free");
    spawn_local(listen(listener, Interface { fabric: world.fabric.clone(), machine }, inbox));

    let cores = cores.into_iter().map(|service| Core { service, due: Some(host.now) }).collect();
    let mut process = Process {
        cores,
        host,
        connections: BTreeMap::new(),
        tap: Tap::new(world.clone(), machine),
    };
    let run = async {
        loop {
            let first = match process.next_due() {
                Some(due) => timeout_at(due.into(), news.recv()).await.ok().flatten(),
                None => news.recv().await,
            };
            process.host.now = tokio::time::Instant::now().into_std();
            for (id, news) in first.into_iter().chain(std::iter::from_fn(|| news.try_recv().ok())) {
                process.hear(id, news);
            }
            process.settle();
        }
    };
    world.fabric.while_awake(machine, run).await
}

/// The kernel accepts connections even for a process that is paused.
async fn listen(listener: TcpListener, interface: Interface, inbox: Inbox) {
    for id in (0..).map(ConnectionId) {
        let (stream, _) = listener.accept().await.expect("turmoil's accept does not fail");
        spawn_local(carry(stream, id, interface.clone(), inbox.clone()));
    }
}

/// Moves one connection's bytes until either end closes it.
async fn carry(stream: TcpStream, id: ConnectionId, interface: Interface, inbox: Inbox) {
    let Ok(link) = interface.accept(stream).await else { return };
    let tell = |news| drop(inbox.send((id, news)));
    let (socket, mut output) = unbounded_channel::<Vec<u8>>();
    tell(News::Opened(link.peer, socket));
    let (mut reader, mut writer) = tokio::io::split(link);
    let read = async {
        let mut buffer = [0; 4096];
        while let Ok(len @ 1..) = reader.read(&mut buffer).await {
            tell(News::Bytes(buffer[..len].to_vec()));
        }
    };
    let write = async {
        while let Some(bytes) = output.recv().await
            && writer.write_all(&bytes).await.is_ok()
        {}
    };
    tokio::select! {
        biased;
        () = write => {}
        () = read => {}
    }
    tell(News::Closed);
}

impl<S: Service> Process<S> {
    fn next_due(&self) -> Option<Instant> {
        self.cores.iter().filter_map(|core| core.due).chain(self.host.next_due()).min()
    }

    /// Gives the host to a core that has had an event.
    fn enter(&mut self, core: usize) -> (&mut S, &mut SimHost<S::Message>) {
        self.host.core = core;
        self.cores[core].due = Some(self.host.now);
        (&mut self.cores[core].service, &mut self.host)
    }

    fn hear(&mut self, id: ConnectionId, news: News) {
        match news {
            News::Opened(peer, socket) => {
                let core = id.0 as usize % self.cores.len();
                self.connections.insert(id, Connection { core, input: BytesMut::new(), socket });
                self.host.outputs.insert(id, Vec::new());
                self.tap.opened(id, peer);
                let (service, host) = self.enter(core);
                service.opened(host, id);
            }
            News::Bytes(bytes) => {
                let (Some(connection), Some(output)) =
                    (self.connections.get_mut(&id), self.host.outputs.get_mut(&id))
                else {
                    return;
                };
                connection.input.extend_from_slice(&self.tap.inbound(id, &bytes, output));
                self.offer_input(id);
            }
            News::Closed => self.close(id),
        }
    }

    fn offer_input(&mut self, id: ConnectionId) {
        let Some(Connection { core, input, .. }) = self.connections.get_mut(&id) else { return };
        (self.host.core, self.cores[*core].due) = (*core, Some(self.host.now));
        if self.cores[*core].service.received(&mut self.host, id, input) == Flow::Close {
            self.send_output(id);
            self.close(id);
        }
    }

    fn send_output(&mut self, id: ConnectionId) {
        if let Some((connection, output)) =
            self.connections.get(&id).zip(self.host.outputs.get_mut(&id))
        {
            let _ = connection.socket.send(self.tap.outbound(id, &std::mem::take(output)));
        }
    }

    fn close(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.remove(&id) else { return };
        self.host.outputs.remove(&id);
        self.tap.closed(id);
        self.enter(connection.core).0.closed(id);
    }

    /// Runs until nothing more is due at this instant.
    fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            if self.next_due().is_none_or(|due| due > self.host.now) {
                return;
            }
            self.deliver_events();
            for (number, core) in self.cores.iter_mut().enumerate() {
                if core.due.is_some_and(|due| due <= self.host.now) {
                    self.host.core = number;
                    core.due = core.service.turn(&mut self.host);
                }
            }
            self.flush();
        }
        panic!("the server never rests");
    }

    fn deliver_events(&mut self) {
        while let Some(event) = self.host.take_due() {
            let (service, host) = self.enter(self.host.core);
            match event {
                Event::Mail(mail) => service.message(host, mail),
                Event::Io(drive, in_flight) => {
                    let (io, result) = drive.complete(in_flight);
                    service.completed(host, io, result);
                }
                Event::Close(id) => self.close(id),
            }
        }
    }

    fn flush(&mut self) {
        let pending = self.host.outputs.iter().filter(|(_, output)| !output.is_empty());
        for id in Vec::from_iter(pending.map(|(id, _)| *id)) {
            self.send_output(id);
            let (service, host) = self.enter(self.connections[&id].core);
            service.sent(host, id);
            // Input that the service left may have been waiting for this room.
            if !self.connections[&id].input.is_empty() {
                self.offer_input(id);
            }
        }
    }
}
