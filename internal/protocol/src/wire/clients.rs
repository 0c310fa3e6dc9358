//! Who is connected to a server, and what each connection asks of it.

use std::net::SocketAddr;
use std::ops::{AddAssign, Sub};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::ProcessId;

static OWN: Mutex<Option<&Introduction>> = Mutex::new(None);

/// Who a process says that it is, so that its connections can be added up. Nothing checks it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Introduction {
    /// This run of it.
    pub process: ProcessId,
    /// Its process id on its machine.
    pub pid: u32,
    /// Its program's name, of at most [`Clients::MAX_NAME`] bytes.
    pub program: String,
}

impl Introduction {
    /// That of this process. It has the name of the program's file, and none of its arguments.
    pub fn own() -> &'static Self {
        Self::own_or(|| {
            let path = std::env::args_os().next().unwrap_or_default();
            Self::new(&Path::new(&path).file_name().unwrap_or_default().to_string_lossy())
        })
    }

    /// Gives this process another name, unless it has been introduced already.
    pub fn name_own(program: &str) {
        Self::own_or(|| Self::new(program));
    }

    /// The child of a fork is another process than the one that it finds here.
    fn own_or(new: impl FnOnce() -> Self) -> &'static Self {
        let mut own = OWN.lock().unwrap_or_else(PoisonError::into_inner);
        own.take_if(|own| own.pid != std::process::id());
        own.get_or_insert_with(|| Box::leak(Box::new(new())))
    }

    fn new(program: &str) -> Self {
        Self { process: ProcessId::random(), pid: std::process::id(), program: cut(program) }
    }
}

/// The certificate that a connection showed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientCertificate {
    /// Its common name, of at most [`Clients::MAX_NAME`] bytes.
    pub name: String,
    /// Its role, if it names one.
    pub role: Option<String>,
    /// What `milonga certs` lists and revokes it by.
    pub serial: String,
}

impl ClientCertificate {
    pub(crate) fn new(name: &str, role: Option<&str>, serial: &str) -> Self {
        Self { name: cut(name), role: role.map(cut), serial: cut(serial) }
    }
}

fn cut(name: &str) -> String {
    name[..name.floor_char_boundary(Clients::MAX_NAME)].into()
}

/// What a connection has asked of a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Its requests.
    pub requests: u64,
    /// Those that were refused.
    pub refusals: u64,
    /// The offsets that it was granted, one for each entry that it appends.
    pub tokens: u64,
    /// The bytes of its requests.
    pub bytes_in: u64,
    /// The bytes of their answers.
    pub bytes_out: u64,
}

impl Traffic {
    /// Ranks clients. A request counts as a kibibyte, so that many small ones show too.
    pub fn weight(&self) -> u64 {
        let bytes = self.bytes_in.saturating_add(self.bytes_out);
        bytes.saturating_add(self.requests.saturating_mul(1 << 10))
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: each(self.requests, other.requests),
            refusals: each(self.refusals, other.refusals),
            tokens: each(self.tokens, other.tokens),
            bytes_in: each(self.bytes_in, other.bytes_in),
            bytes_out: each(self.bytes_out, other.bytes_out),
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }
}

/// One open connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientConnection {
    /// Where it comes from.
    pub peer: Option<SocketAddr>,
    /// Who it says that it is.
    pub introduction: Option<Introduction>,
    /// Present under TLS.
    pub certificate: Option<ClientCertificate>,
    /// How long it has been open.
    pub age: Duration,
    /// Its traffic in all that time.
    pub total: Traffic,
    /// The part of that which came in `period`.
    pub recent: Traffic,
    /// The time since an earlier request for the clients, by anyone, that is at least
    /// [`Clients::PERIOD`] ago.
    pub period: Duration,
}

/// A server's connections.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clients {
    /// The process that the server's own connections are introduced as.
    pub server: ProcessId,
    /// At most [`Clients::MAX_LISTED`], by the [weight](Traffic::weight) of their recent traffic.
    pub busiest: Vec<ClientConnection>,
    /// How many others there are.
    pub left_out: u64,
}

impl Clients {
    /// Connections in one reply.
    pub const MAX_LISTED: usize = 512;
    /// Bytes in a name.
    pub const MAX_NAME: usize = 64;
    /// The shortest time that recent traffic is counted over. Two requests that are this far apart
    /// give the traffic between them.
    pub const PERIOD: Duration = Duration::from_secs(1);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::limits::MAX_LAYOUT;

    #[test]
    fn the_longest_list_fits_the_room_that_a_server_sets_aside_for_a_reply() {
        let name = "€".repeat(Clients::MAX_NAME);
        let most = Traffic::default().combine(Traffic::default(), |_, _| u64::MAX);
        let connection = ClientConnection {
            peer: Some("[::1]:65535".parse().unwrap()),
            introduction: Some(Introduction::new(&name)),
            certificate: Some(ClientCertificate::new(&name, Some(&name), &name)),
            age: Duration::MAX,
            total: most,
            recent: most,
            period: Duration::MAX,
        };
        let busiest = vec![connection; Clients::MAX_LISTED];
        let clients = Clients { server: ProcessId::random(), busiest, left_out: u64::MAX };
        assert!(postcard::experimental::serialized_size(&clients).unwrap() <= MAX_LAYOUT);
    }
}
