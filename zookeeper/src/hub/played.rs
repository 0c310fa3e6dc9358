//! What each update means for the connections: watch events, replies, and the ends of sessions.

use milonga_objects::lease::{LeaseId, Moment};
use milonga_objects::namespace::record::{Attachment, Outcome, Output};
use milonga_objects::namespace::{Acl, Action, Effect, Rights, View, parent};

use super::link::{End, Phase, Turn, Waiting};
use super::reads::Reading;
use super::{Hub, LinkId};
use crate::protocol::request::{self, Request};
use crate::protocol::{Event, reply};

impl Hub {
    /// Takes an update's output, with the view as the update left it.
    pub(crate) fn played(&mut self, view: &View, output: &Output) {
        self.zxid = view.zxid();
        match output {
            Output::Nothing => {}
            Output::Attached(Attachment(session, _), _) => {
                // Its own link, if it is to have one here, joins only after this.
                if let Some(id) = self.detach(*session) {
                    self.links[id].end(End::Moved);
                }
            }
            Output::Answered(by, outcomes) => {
                let id = by.and_then(|by| {
                    self.by_session
                        .get(&by.0)
                        .copied()
                        .filter(|id| self.links[*id].attachment == by)
                });
                match id {
                    Some(id) => self.answer(id, view, outcomes),
                    None => output.effects().for_each(|effect| self.announce(effect)),
                }
            }
            Output::Ended(sessions, effects) => {
                effects.iter().for_each(|effect| self.announce(effect));
                sessions.iter().for_each(|session| self.dismiss(*session));
            }
        }
    }

    /// Answers a link's writes, and then the reads that wait behind them.
    fn answer(&mut self, id: LinkId, view: &View, outcomes: &[Outcome]) {
        let now = Moment::now();
        for outcome in outcomes {
            outcome.result.iter().flatten().for_each(|effect| self.announce(effect));
            let link = &mut self.links[id];
            if let Some(Waiting { xid, turn: Turn::Write(form), since, .. }) =
                link.next_if(|_| true)
            {
                reply::written(&mut link.outbox, xid, &form, outcome);
                self.traffic.answered(now - since);
            }
        }
        let link = &mut self.links[id];
        while link.has_room()
            && let Some(Waiting { xid, turn: Turn::Read(packet), since, .. }) =
                link.next_if(|turn| matches!(turn, Turn::Read(_)))
            && let Ok((_, Request::Read(read))) = request::parse(&packet)
        {
            Reading { view, id, link, watches: &mut self.watches }.answer(xid, read);
            self.traffic.answered(now - since);
        }
        link.wake.notify_one();
    }

    fn dismiss(&mut self, session: LeaseId) {
        let Some(id) = self.detach(session) else { return };
        let link = &mut self.links[id];
        let Some(Waiting { xid, since, .. }) = link.next_if(|turn| matches!(turn, Turn::Close))
        else {
            return link.end(End::Expired);
        };
        reply::reply(&mut link.outbox, xid, self.zxid, |_| Ok(()));
        self.traffic.answered(Moment::now() - since);
        link.phase = Phase::Draining(End::Closed);
        link.wake.notify_one();
    }

    fn announce(&mut self, effect: &Effect) {
        let event = match effect.action {
            Action::Created => Event::Created,
            Action::Deleted => Event::Deleted,
            Action::DataSet => Event::DataChanged,
            _ => return,
        };
        self.fire(event, &effect.path, effect.acl());
        if let Some(acl) = effect.parent_acl() {
            self.fire(Event::ChildrenChanged, parent(&effect.path), acl);
        }
    }

    /// A path can be a secret, so only those who may read its node are told.
    fn fire(&mut self, event: Event, path: &str, acl: Acl<'_>) {
        for id in self.watches.fire(event, path) {
            let link = &mut self.links[id];
            if acl.permits(&link.ids, Rights::READ) {
                link.tell(event, path);
            }
        }
    }
}
