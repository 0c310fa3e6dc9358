//! What the calls and readers of one client share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Class, Rights};

use crate::Error;
use crate::append::AppendCache;
use crate::retry::Retries;
use crate::tracker::Tracker;

#[derive(Clone)]
pub(crate) struct CallContext {
    pub(crate) tracker: Arc<Tracker>,
    pub(crate) timeout: Duration,
    pub(crate) hole_timeout: Duration,
    /// That of its appends.
    pub(crate) class: Class,
    pub(crate) cache: Option<Arc<AppendCache>>,
}

impl fmt::Debug for CallContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("epoch", &self.routes().layout.epoch).finish_non_exhaustive()
    }
}

impl CallContext {
    pub(crate) fn routes(&self) -> Arc<Routes> {
        self.tracker.routes.get()
    }

    /// The retries of a call that may spend `wait` waiting at a server, on top of its timeout.
    pub(crate) fn retries(&self, wait: Duration) -> Retries<'_> {
        Retries::new(&self.tracker, self.timeout + wait)
    }

    /// Refuses at once what the servers would refuse part of the way through.
    pub(crate) fn require(&self, rights: Rights) -> Result<(), Error> {
        let given = self.tracker.dialer.rights;
        let why = match rights {
            _ if given >= rights => return Ok(()),
            Rights::Admin => "a trim of the whole log takes an admin's certificate",
            _ if given < Rights::Read => "a monitor's certificate only sees status",
            Rights::Monitor | Rights::Read | Rights::Write => "this client may only read",
        };
        Err(Error::Denied(why.into()))
    }
}
