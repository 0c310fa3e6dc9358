//! All that a gateway knows of its connections: a state machine with no I/O.
//!
//! Connections call it while they read the view, and playback calls it after each update. The
//! runtime lets neither overlap the other, so a reply, a watch and an event each have one place in
//! the order of the log.

mod admit;
mod link;
mod liveness;
mod played;
mod reads;
#[cfg(test)]
mod tests;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use milonga_objects::lease::LeaseId;
use milonga_objects::namespace::record::Attachment;
use milonga_objects::namespace::{Refusal, View};
use slab::Slab;
use tokio::sync::Notify;

pub(crate) use self::admit::{Buffers, packet_length};
pub(crate) use self::link::{End, Link};
use self::liveness::Liveness;
use self::watches::Watches;

/// Names a link until its task leaves.
pub(crate) type LinkId = usize;

/// Counts for the four-letter words.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) received: u64,
    pub(crate) sent: u64,
    pub(crate) least_wait: Option<Duration>,
    pub(crate) longest_wait: Duration,
    pub(crate) total_wait: Duration,
}

impl Traffic {
    fn answered(&mut self, wait: Duration) {
        self.sent += 1;
        self.least_wait = Some(self.least_wait.map_or(wait, |least| least.min(wait)));
        self.longest_wait = self.longest_wait.max(wait);
        self.total_wait += wait;
    }
}

#[derive(Default)]
pub(crate) struct Hub {
    pub(crate) links: Slab<Link>,
    /// The link of each session that is attached here.
    by_session: HashMap<LeaseId, LinkId>,
    /// The sessions that are still attached here, and whose links have left.
    disconnected: HashMap<LeaseId, (Attachment, Liveness)>,
    /// Tells the task that renews sessions that a request waits for it.
    pub(crate) renew_now: Arc<Notify>,
    pub(crate) watches: Watches,
    pub(crate) traffic: Traffic,
    /// As of the last update that was seen. If the view's differs, some were not.
    zxid: i64,
    /// The digest identity that no ACL binds.
    superuser: Option<String>,
    /// Whether a connection's digests go to the log once, and not with each of its batches.
    holds_digests: bool,
    is_stopping: bool,
}

impl Hub {
    pub(crate) fn new(superuser: Option<String>) -> Self {
        Self { superuser, ..Self::default() }
    }

    /// Starts from this view. Any link may have missed an event, and its client catches up by
    /// connecting again.
    pub(crate) fn restart(&mut self, view: &View) {
        self.zxid = view.zxid();
        self.by_session.clear();
        self.disconnected.clear();
        self.end_all(&End::Restarted);
    }

    pub(crate) fn end_all(&mut self, why: &End) {
        self.links.iter_mut().for_each(|(_, link)| link.end(why.clone()));
    }

    /// Has each link end once it has been answered all that it has asked.
    pub(crate) fn stop(&mut self) {
        self.is_stopping = true;
        self.links.iter().for_each(|(_, link)| link.wake.notify_one());
    }

    pub(crate) fn join(&mut self, view: &View, link: Link) -> Result<LinkId, End> {
        let too_late = |why| if why == Refusal::SessionMoved { End::Moved } else { End::Expired };
        view.admits(link.attachment).map_err(too_late)?;
        let session = link.attachment.0;
        let id = self.links.insert(link);
        self.by_session.insert(session, id);
        Ok(id)
    }

    /// Forgets a link and its watches. Its session stands, and may come back.
    pub(crate) fn leave(&mut self, id: LinkId) {
        let Link { attachment, liveness, .. } = self.links.remove(id);
        if self.by_session.get(&attachment.0) == Some(&id) {
            self.by_session.remove(&attachment.0);
            self.disconnected.insert(attachment.0, (attachment, liveness));
        }
        self.watches.forget(id);
    }

    /// Forgets a session that has ended or moved, and gives its link if it has one.
    fn detach(&mut self, session: LeaseId) -> Option<LinkId> {
        self.disconnected.remove(&session);
        self.by_session.remove(&session)
    }
}
