//! Listing a server's connections, the busiest first.
//!
//! Each core counts the traffic of its own connections, in their sessions. A request for the list
//! visits the cores in turn, and each merges its busiest into it.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::time::Instant;

use foldhash::HashMap;
use milonga_protocol::wire::{ClientCertificate, ClientConnection, Clients, Introduction, Traffic};

use crate::reactor::ConnectionId;
use crate::shell::session::ClientSession;

/// What is kept of a connection only to list it.
#[derive(Default)]
pub(crate) struct ClientRecord {
    peer: Option<SocketAddr>,
    opened: Option<Instant>,
    pub(crate) introduction: Option<Introduction>,
    pub(crate) certificate: Option<ClientCertificate>,
    /// Its traffic at each of its core's [`Roster::marks`].
    marks: [Traffic; 2],
}

/// One core's part in listing.
///
/// Totals would rank a connection that was busy last week above one that is busy now. So listing
/// leaves marks, and ranks by the traffic since the older of the last two. They are at least
/// [`Clients::PERIOD`] apart, so callers that ask together do not shorten each other's period.
#[derive(Default)]
pub(crate) struct Roster {
    /// The older, and the newer. Both are first set by the core's first connection.
    marks: Option<[Instant; 2]>,
}

impl Roster {
    /// The record of a new connection.
    pub(crate) fn enter(&mut self, peer: Option<SocketAddr>, now: Instant) -> ClientRecord {
        self.marks.get_or_insert([now; 2]);
        ClientRecord { peer, opened: Some(now), ..ClientRecord::default() }
    }

    /// Merges a core's connections into `clients`.
    pub(crate) fn list(
        &mut self,
        sessions: &mut HashMap<ConnectionId, ClientSession>,
        now: Instant,
        clients: &mut Clients,
    ) {
        let Some([older, newer]) = &mut self.marks else { return };
        if now - *newer >= Clients::PERIOD {
            (*older, *newer) = (*newer, now);
            for ClientSession { record, traffic, .. } in sessions.values_mut() {
                record.marks = [record.marks[1], *traffic];
            }
        }
        let recent = |session: &ClientSession| session.traffic - session.record.marks[0];
        let mut ranks =
            Vec::from_iter(sessions.iter().map(|(id, it)| (Reverse(recent(it).weight()), *id)));
        ranks.sort_unstable();
        let all = clients.busiest.len() + sessions.len();
        clients.busiest.extend(ranks.iter().take(Clients::MAX_LISTED).map(|(_, id)| {
            let session @ ClientSession { record, .. } = &sessions[id];
            ClientConnection {
                peer: record.peer,
                introduction: record.introduction.clone(),
                certificate: record.certificate.clone(),
                age: now - record.opened.unwrap_or(now),
                total: session.traffic,
                recent: recent(session),
                period: now - *older,
            }
        }));
        clients.busiest.sort_by_key(|connection| Reverse(connection.recent.weight()));
        clients.busiest.truncate(Clients::MAX_LISTED);
        clients.left_out += (all - clients.busiest.len()) as u64;
    }
}
