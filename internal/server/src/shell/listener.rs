//! Running a server's cores on real sockets.

use crate::reactor::{Drives, Reactor, ReactorError};
use milonga_protocol::tls::Credentials;

use crate::shell::secure::Secure;
use crate::shell::{Handler, Meters, ServerCore};

/// A reactor, and how its connections are admitted and counted.
pub struct ServerListener {
    reactor: Reactor,
    tls: Option<Credentials>,
    meters: Meters,
}

impl ServerListener {
    /// With no credentials, every connection has every right.
    pub fn new(reactor: Reactor, tls: Option<Credentials>) -> Self {
        Self { meters: Meters::new(reactor.threads().count.get()), reactor, tls }
    }

    /// Its reactor.
    pub fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    /// The counts that its cores will keep.
    pub fn meters(&self) -> Meters {
        self.meters.clone()
    }

    /// Serves until the reactor is stopped. See [`Reactor::run`].
    pub fn run<H: Handler + Send>(
        self,
        drives: &Drives,
        mut cores: Vec<ServerCore<H>>,
    ) -> Result<(), ReactorError> {
        cores.iter_mut().zip(self.meters.0).for_each(|(core, meter)| core.sessions.meter = meter);
        let Some(tls) = self.tls else {
            cores.iter_mut().for_each(ServerCore::open_to_all);
            return self.reactor.run(drives, cores);
        };
        let secure = |core| Secure::new(core, tls.clone());
        self.reactor.run(drives, cores.into_iter().map(secure).collect())
    }
}
