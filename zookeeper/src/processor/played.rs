//! What each update means for the connections: watch events, replies, and the ends of sessions.

use milonga_objects::lease::{LeaseId, Moment};
use milonga_objects::namespace::server::{Attachment, NamespaceView, RequestResult, TxnResult};
use milonga_objects::namespace::{Acl, Action, Effect, Rights, parent};

use super::cnxn::{CnxnPhase, PendingKind, PendingRequest};
use super::reads::ReadContext;
use super::{CnxnId, RequestProcessor};
use crate::disconnect::DisconnectReason;
use crate::protocol::request::{self, ZkRequest};
use crate::protocol::{Event, reply};

impl RequestProcessor {
    /// Takes an update's output, with the view as the update left it.
    pub(crate) fn played(&mut self, view: &NamespaceView, output: &TxnResult) {
        self.zxid = view.zxid();
        match output {
            TxnResult::Attached(Attachment(session, _), _) => {
                // Its own connection, if it is to have one here, joins only after this.
                if let Some(id) = self.detach(*session) {
                    self.cnxns[id].end(DisconnectReason::Moved);
                }
            }
            TxnResult::Answered(by, results) => {
                let id = by.and_then(|by| {
                    self.by_session
                        .get(&by.0)
                        .copied()
                        .filter(|id| self.cnxns[*id].attachment == by)
                });
                match id {
                    Some(id) => self.answer(id, view, results),
                    None if self.watches.is_empty() => {}
                    None => output.effects().for_each(|effect| self.trigger_watches(effect)),
                }
            }
            TxnResult::Ended(sessions, effects) => {
                effects.iter().for_each(|effect| self.trigger_watches(effect));
                sessions.iter().for_each(|session| self.end_session(*session));
            }
            _ => {}
        }
    }

    /// Answers a connection's writes, and then the reads that wait behind them.
    fn answer(&mut self, id: CnxnId, view: &NamespaceView, results: &[RequestResult]) {
        let now = Moment::now();
        for result in results {
            result.steps().into_iter().flatten().for_each(|effect| self.trigger_watches(effect));
            let cnxn = &mut self.cnxns[id];
            if let Some(PendingRequest { xid, kind: PendingKind::Write(shape), since, .. }) =
                cnxn.next_if(|_| true)
            {
                reply::written(&mut cnxn.outbox, xid, &shape, result);
                cnxn.stats.answered(result.zxid, now, now - since);
            }
        }
        let cnxn = &mut self.cnxns[id];
        while cnxn.has_room()
            && let Some(PendingRequest { xid, kind: PendingKind::Read(packet), since, .. }) =
                cnxn.next_if(|kind| matches!(kind, PendingKind::Read(_)))
            && let Ok((_, ZkRequest::Read(read))) = request::parse(&packet)
        {
            ReadContext { view, id, cnxn, watches: &mut self.watches }.answer(xid, read);
            cnxn.stats.answered(view.zxid(), now, now - since);
        }
        cnxn.wake.notify_one();
    }

    fn end_session(&mut self, session: LeaseId) {
        let Some(id) = self.detach(session) else { return };
        let cnxn = &mut self.cnxns[id];
        let Some(PendingRequest { xid, since, .. }) =
            cnxn.next_if(|kind| matches!(kind, PendingKind::Close))
        else {
            return cnxn.end(DisconnectReason::Expired);
        };
        reply::reply(&mut cnxn.outbox, xid, self.zxid, |_| Ok(()));
        let now = Moment::now();
        cnxn.stats.answered(self.zxid, now, now - since);
        cnxn.phase = CnxnPhase::Draining(DisconnectReason::Closed);
        cnxn.wake.notify_one();
    }

    pub(crate) fn trigger_watches(&mut self, effect: &Effect) {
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
            let cnxn = &mut self.cnxns[id];
            if acl.permits(cnxn.requester.identities(), Rights::READ) {
                cnxn.tell(event, path);
            }
        }
    }
}
