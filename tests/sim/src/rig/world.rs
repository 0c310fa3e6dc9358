//! All that lies outside a rigged node's cores: its messages, its sockets, its drives and its
//! clock.

use std::collections::VecDeque;
use std::time::{Instant, SystemTime};

use bytes::BytesMut;
use milonga_server::reactor::{ConnectionId, DriveIo, ServiceHost};

use crate::{InFlight, Rig, SimDrive};

/// Each core has one connection, and all have this id.
pub(super) const CONNECTION: ConnectionId = ConnectionId(1);

/// What is on its way to and from one core.
pub(super) struct Port<M> {
    /// By sender, because only messages between the same two cores keep their order.
    pub(super) inbox: Vec<VecDeque<M>>,
    pub(super) ios: Vec<InFlight>,
    /// Bytes that were sent to it, and have not arrived.
    pub(super) travelling: VecDeque<u8>,
    /// Bytes that have arrived, and that it has not taken.
    pub(super) input: BytesMut,
    pub(super) output: Vec<u8>,
}

pub(super) struct World<M> {
    pub(super) now: Instant,
    pub(super) drives: Vec<SimDrive>,
    pub(super) ports: Vec<Port<M>>,
    /// The core that is running.
    pub(super) core: usize,
}

impl<M> World<M> {
    pub(super) fn new(drives: Vec<SimDrive>, cores: usize) -> Self {
        let port = |_| Port {
            inbox: (0..cores).map(|_| VecDeque::new()).collect(),
            ios: Vec::new(),
            travelling: VecDeque::new(),
            input: BytesMut::new(),
            output: Vec::new(),
        };
        // An `Instant` can be had in no other way. Only differences from it are ever seen.
        Self { now: Instant::now(), drives, ports: (0..cores).map(port).collect(), core: 0 }
    }

    pub(super) fn port(&mut self) -> &mut Port<M> {
        &mut self.ports[self.core]
    }
}

impl<M> ServiceHost<M> for World<M> {
    fn now(&self) -> Instant {
        self.now
    }

    fn wall_clock(&self) -> SystemTime {
        Rig::WALL_CLOCK.into()
    }

    fn output(&mut self, _: ConnectionId) -> Option<&mut Vec<u8>> {
        Some(&mut self.port().output)
    }

    fn unsent(&self, _: ConnectionId) -> usize {
        self.ports[self.core].output.len()
    }

    fn close(&mut self, _: ConnectionId) {
        panic!("core {} hung up on a peer that kept to the protocol", self.core);
    }

    fn post(&mut self, core: usize, message: M) {
        self.ports[core].inbox[self.core].push_back(message);
    }

    fn submit(&mut self, io: DriveIo) {
        let in_flight = self.drives[io.drive].begin(io);
        self.port().ios.push(in_flight);
    }
}
