//! What becomes of each message.
//!
//! A claim is a lease. So is the pause before a retry: one that nobody renews, whose expiry makes
//! the message ready. That way `apply` needs no clock for either.

use std::time::Duration;

use milonga_runtime::{Class, Keys, Object, Place};
use serde::{Deserialize, Serialize};

use super::QueueSettings;
use super::backlog::{Backlog, Id, MessageTable, StoredMessage};
use super::idempotency::IdempotencyKeys;
use crate::lease::{Expiry, LeaseId, Leased, Leases};

/// The view of a [`Queue`](super::Queue).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct QueueView {
    pub(super) settings: QueueSettings,
    pub(super) backlog: Backlog,
    pub(super) holds: Leases<MessageHold>,
    pub(super) dead: MessageTable,
    #[serde(rename = "receipts")]
    idempotency_keys: IdempotencyKeys,
}

/// A message that is kept from being ready.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MessageHold {
    pub(super) message: Id,
    /// Whether a worker has it. If not, it waits to be retried.
    pub(super) is_claim: bool,
}

/// An update of a [`Queue`](super::Queue).
#[derive(Clone, Serialize, Deserialize)]
pub struct QueueUpdate(pub(super) QueueOp);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum QueueOp {
    /// With its key, if it has one.
    Push(StoredMessage, Option<String>),
    Claim(Duration),
    Ack(LeaseId),
    Fail(LeaseId, String),
    PutBack(LeaseId),
    Renew(Vec<LeaseId>),
    Expire(Vec<Expiry>),
    Requeue(Id),
    Discard(Id),
    Configure(QueueSettings),
    /// A change whose new ids follow from its place in the log. Format 1 lacks this.
    Placed(Box<QueueOp>),
}

impl QueueUpdate {
    /// The change, with ids from its place in the log.
    pub(super) fn placed(change: QueueOp) -> Self {
        Self(QueueOp::Placed(Box::new(change)))
    }
}

/// What an update of a [`Queue`](super::Queue) found.
#[derive(Clone, Default)]
pub struct QueueOutput {
    /// The message that it was about, unless there was none.
    pub(super) message: Option<Id>,
    pub(super) claim: Option<(LeaseId, StoredMessage)>,
}

impl Object for QueueView {
    const KIND: &str = "queue";
    const READS_BACK: bool = true;
    type Update = QueueUpdate;
    type Output = QueueOutput;

    fn apply(&mut self, QueueUpdate(change): QueueUpdate, place: Place) -> QueueOutput {
        let message = match change {
            QueueOp::Placed(change) => {
                self.holds.skip_to(place);
                self.backlog.skip_to(place);
                return self.apply(QueueUpdate(*change), place);
            }
            QueueOp::Push(stored, key) => Some(self.push(&stored, key)),
            QueueOp::Claim(ttl) => return self.claim(ttl).unwrap_or_default(),
            QueueOp::Ack(lease) => self.holds.release(lease).and_then(|it| self.finish(it.message)),
            QueueOp::Fail(lease, cause) => {
                self.holds.release(lease).and_then(|hold| self.fail(hold.message, Some(cause)))
            }
            QueueOp::PutBack(lease) => {
                let message = self.holds.release(lease).map(|hold| hold.message);
                message.inspect(|id| self.backlog.make_ready(*id))
            }
            QueueOp::Renew(leases) => {
                leases.into_iter().for_each(|lease| _ = self.holds.renew(lease));
                None
            }
            QueueOp::Expire(expiries) => {
                expiries.into_iter().for_each(|expiry| self.expire(expiry));
                None
            }
            QueueOp::Requeue(id) => self.requeue(id),
            QueueOp::Discard(id) => {
                self.dead.take(id).map(|stored| self.backlog.advance(id, &stored)).and(Some(id))
            }
            QueueOp::Configure(settings) => {
                self.settings = settings;
                None
            }
        };
        QueueOutput { message, claim: None }
    }

    fn keys(QueueUpdate(change): &QueueUpdate) -> Keys {
        change.keys()
    }

    fn class(QueueUpdate(change): &QueueUpdate) -> Class {
        change.class()
    }

    fn weight(&self) -> Option<u64> {
        let messages = self.backlog.weight() + self.dead.weight();
        Some(messages + self.holds.weight() + self.idempotency_keys.weight())
    }
}

impl QueueOp {
    /// All that it takes to drain a queue works on a full log.
    fn class(&self) -> Class {
        match self {
            QueueOp::Placed(change) => change.class(),
            QueueOp::Push(..) => Class::Adds,
            _ => Class::Frees,
        }
    }

    /// A transaction asks only whether a claim still stands.
    fn keys(&self) -> Keys {
        match self {
            QueueOp::Placed(change) => change.keys(),
            QueueOp::Ack(lease) | QueueOp::Fail(lease, _) | QueueOp::PutBack(lease) => lease.key(),
            QueueOp::Expire(expiries) => expiries.iter().map(|it| it.lease().key()).collect(),
            _ => Keys::none(),
        }
    }
}

// Nobody holds the pause before a retry.
milonga_runtime::grants_leases!(QueueView, |view| view.holds.longest(|hold| hold.is_claim));

impl Leased for QueueView {
    type Holding = MessageHold;

    fn leases(&self) -> &Leases<MessageHold> {
        &self.holds
    }

    fn renewal(leases: Vec<LeaseId>) -> QueueUpdate {
        QueueUpdate(QueueOp::Renew(leases))
    }

    fn expiry(expiries: Vec<Expiry>) -> QueueUpdate {
        QueueUpdate(QueueOp::Expire(expiries))
    }
}

impl QueueView {
    /// Whether nothing will be ready without a push or a requeue.
    pub(super) fn is_drained(&self) -> bool {
        self.backlog.ready() == 0 && self.holds.is_empty()
    }

    fn push(&mut self, stored: &StoredMessage, key: Option<String>) -> Id {
        let Some(key) = key else { return self.backlog.push(stored) };
        self.idempotency_keys.get(&key).unwrap_or_else(|| {
            let id = self.backlog.push(stored);
            self.idempotency_keys.note(&key, id, self.settings.keys_kept);
            id
        })
    }

    fn claim(&mut self, ttl: Duration) -> Option<QueueOutput> {
        let message = self.backlog.take_ready()?;
        let stored = self.backlog.messages.get(message)?;
        let lease = self.holds.grant(ttl, MessageHold { message, is_claim: true });
        Some(QueueOutput { message: Some(message), claim: Some((lease, stored)) })
    }

    fn finish(&mut self, id: Id) -> Option<Id> {
        let stored = self.backlog.messages.take(id)?;
        self.backlog.advance(id, &stored);
        Some(id)
    }

    fn expire(&mut self, expiry: Expiry) {
        match self.holds.expire(expiry) {
            Some(MessageHold { message, is_claim: true }) => drop(self.fail(message, None)),
            Some(MessageHold { message, is_claim: false }) => self.backlog.make_ready(message),
            None => {}
        }
    }

    /// With no cause, its claim ran out, and that was pause enough.
    fn fail(&mut self, id: Id, cause: Option<String>) -> Option<Id> {
        let mut stored = self.backlog.messages.take(id)?;
        stored.failures = stored.failures.saturating_add(1);
        let pause = cause.as_ref().map(|_| self.settings.pause_after(stored.failures));
        stored.cause = cause.unwrap_or_else(|| "its claim ran out".into());
        if stored.failures >= self.settings.attempts {
            self.dead.set(id, &stored);
            if !self.settings.waits_for_dead {
                self.backlog.advance(id, &stored);
            }
            return Some(id);
        }
        self.backlog.messages.set(id, &stored);
        match pause.filter(|pause| !pause.is_zero()) {
            Some(pause) => {
                self.holds.grant(pause, MessageHold { message: id, is_claim: false });
            }
            None => self.backlog.make_ready(id),
        }
        Some(id)
    }

    /// It keeps its id and its place if its group has waited for it, and else goes to the back.
    fn requeue(&mut self, id: Id) -> Option<Id> {
        let stored = StoredMessage { failures: 0, cause: String::new(), ..self.dead.take(id)? };
        if stored.group.as_ref().is_none_or(|group| self.backlog.head(group) != Some(id)) {
            return Some(self.backlog.push(&stored));
        }
        self.backlog.messages.set(id, &stored);
        self.backlog.make_ready(id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use milonga_runtime::encoding::{check_copy, decode, encode};

    use super::*;
    use crate::value::Blob;

    impl QueueView {
        fn change(&mut self, change: QueueOp) -> QueueOutput {
            self.apply(QueueUpdate(change), Place::PENDING)
        }

        fn send(&mut self, group: &str, key: Option<&str>) -> Id {
            let (group, body) = ((!group.is_empty()).then(|| group.into()), Blob(Vec::new()));
            let stored =
                StoredMessage { group, body, pushed: 0, failures: 0, cause: String::new() };
            self.change(QueueOp::Push(stored, key.map(Into::into))).message.unwrap()
        }

        /// Claims all that can be.
        fn claims(&mut self) -> Vec<(Id, LeaseId)> {
            let mut claim = || {
                let answer = self.change(QueueOp::Claim(Duration::MAX));
                Some((answer.message?, answer.claim?.0))
            };
            std::iter::from_fn(&mut claim).collect()
        }
    }

    fn ids(claims: &[(Id, LeaseId)]) -> Vec<Id> {
        claims.iter().map(|(id, _)| *id).collect()
    }

    #[test]
    fn a_group_runs_one_at_a_time_and_holds_up_no_other() {
        let mut view = QueueView::default();
        for group in ["a", "a", "ab", "", "", "a"] {
            view.send(group, None);
        }
        let claims = view.claims();
        assert_eq!(ids(&claims), [1, 3, 4, 5]);
        assert_eq!(view.change(QueueOp::Ack(claims[0].1)).message, Some(1));
        assert_eq!(view.change(QueueOp::Ack(claims[0].1)).message, None);
        assert_eq!(ids(&view.claims()), [2]);
    }

    #[test]
    fn a_dead_letter_holds_its_group_only_if_that_is_the_setting() {
        for (waits_for_dead, meanwhile, requeued) in [(true, vec![], 1), (false, vec![2], 3)] {
            let (mut view, backoff) = (QueueView::default(), Duration::ZERO);
            view.settings = QueueSettings { attempts: 2, backoff, waits_for_dead, ..view.settings };
            assert_eq!([view.send("a", None), view.send("a", None)], [1, 2]);
            for _ in 0..2 {
                let [(1, lease)] = view.claims()[..] else { panic!("it was not retried") };
                view.change(QueueOp::Fail(lease, "no".into()));
            }
            let claims = view.claims();
            assert_eq!((ids(&claims), view.dead.len()), (meanwhile, 1));
            assert_eq!(view.change(QueueOp::Requeue(1)).message, Some(requeued));
            for (_, lease) in claims {
                assert_eq!(view.claims(), []);
                view.change(QueueOp::Ack(lease));
            }
            assert_eq!(ids(&view.claims()), [requeued]);
        }
    }

    #[test]
    fn a_key_is_remembered_for_as_many_pushes_as_are_kept() {
        let mut view = QueueView::default();
        view.settings.keys_kept = 2;
        assert_eq!(
            ["x", "y", "x", "z", "y", "x"].map(|key| view.send("", Some(key))),
            [1, 2, 1, 3, 2, 4]
        );
    }

    #[test]
    fn every_update_and_the_view_that_it_leaves_read_back() {
        let mut view = QueueView::default();
        (0..5).for_each(|_| _ = view.send("", None));
        let leases = Vec::from_iter(view.claims().into_iter().map(|(_, lease)| lease));
        let message = view.backlog.messages.get(1).unwrap();
        for change in [
            QueueOp::Push(
                StoredMessage { group: Some(String::new()), ..message },
                Some("k".into()),
            ),
            QueueOp::Claim(Duration::MAX),
            QueueOp::Ack(leases[0]),
            QueueOp::Fail(leases[1], "paused".into()),
            QueueOp::Configure(QueueSettings { attempts: 1, ..view.settings }),
            QueueOp::Fail(leases[2], "dead".into()),
            QueueOp::PutBack(leases[3]),
            QueueOp::Renew(leases),
            QueueOp::Expire(Vec::new()),
            QueueOp::Requeue(3),
            QueueOp::Discard(u64::MAX),
        ] {
            let update = QueueUpdate::placed(change);
            check_copy(&update, decode::<QueueUpdate>(&encode(&update).unwrap())).unwrap();
            view.apply(update, Place::PENDING);
            check_copy(&view, decode::<QueueView>(&encode(&view).unwrap())).unwrap();
        }
    }

    #[test]
    fn pauses_double_up_to_the_longest() {
        let pauses = [1, 2, 3, 11, u32::MAX].map(|nth| QueueSettings::default().pause_after(nth));
        assert_eq!(pauses.map(|pause| pause.as_millis()), [100, 200, 400, 60_000, 60_000]);
    }
}
