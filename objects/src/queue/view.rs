//! What becomes of each message.
//!
//! A claim is a lease. So is the pause before a retry: one that nobody renews, whose expiry makes
//! the message ready. That way `apply` needs no clock for either.

use std::time::Duration;

use milonga_runtime::{Handle, Keys, Object, Place};
use serde::{Deserialize, Serialize};

use super::QueueSettings;
use super::backlog::{Backlog, Id, Letter, Letters};
use super::receipts::Receipts;
use crate::lease::{Expiry, LeaseId, Leased, Leases, has_placed_ids};

/// The view of a [`Queue`](super::Queue).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Work {
    pub(super) settings: QueueSettings,
    pub(super) backlog: Backlog,
    pub(super) holds: Leases<Hold>,
    pub(super) dead: Letters,
    receipts: Receipts,
}

/// A message that is kept from being ready.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hold {
    pub(super) message: Id,
    /// Whether a worker has it. If not, it waits to be retried.
    pub(super) is_claim: bool,
}

/// An update of a [`Queue`](super::Queue).
#[derive(Clone, Serialize, Deserialize)]
pub struct Update(pub(super) Change);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Change {
    /// With its key, if it has one.
    Push(Letter, Option<String>),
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
    Placed(Box<Change>),
}

impl Update {
    /// The change, with ids from its place in the log if the cluster's format allows.
    pub(super) fn placed(queue: &Handle<Work>, change: Change) -> Self {
        Self(if has_placed_ids(queue) { Change::Placed(Box::new(change)) } else { change })
    }
}

/// What an update of a [`Queue`](super::Queue) found.
#[derive(Clone, Default)]
pub struct Answer {
    /// The message that it was about, unless there was none.
    pub(super) message: Option<Id>,
    pub(super) claim: Option<(LeaseId, Letter)>,
}

impl Object for Work {
    const KIND: &str = "queue";
    type Update = Update;
    type Output = Answer;

    fn apply(&mut self, Update(change): Update, place: Place) -> Answer {
        let message = match change {
            Change::Placed(change) => {
                self.holds.skip_to(place);
                self.backlog.skip_to(place);
                return self.apply(Update(*change), place);
            }
            Change::Push(letter, key) => Some(self.push(&letter, key)),
            Change::Claim(ttl) => return self.claim(ttl).unwrap_or_default(),
            Change::Ack(lease) => self.holds.release(lease).and_then(|it| self.finish(it.message)),
            Change::Fail(lease, cause) => {
                self.holds.release(lease).and_then(|hold| self.fail(hold.message, Some(cause)))
            }
            Change::PutBack(lease) => {
                let message = self.holds.release(lease).map(|hold| hold.message);
                message.inspect(|id| self.backlog.make_ready(*id))
            }
            Change::Renew(leases) => {
                leases.into_iter().for_each(|lease| _ = self.holds.renew(lease));
                None
            }
            Change::Expire(expiries) => {
                expiries.into_iter().for_each(|expiry| self.expire(expiry));
                None
            }
            Change::Requeue(id) => self.requeue(id),
            Change::Discard(id) => {
                self.dead.take(id).map(|letter| self.backlog.advance(id, &letter)).and(Some(id))
            }
            Change::Configure(settings) => {
                self.settings = settings;
                None
            }
        };
        Answer { message, claim: None }
    }

    fn keys(Update(change): &Update) -> Keys {
        change.keys()
    }
}

impl Change {
    /// A transaction asks only whether a claim still stands.
    fn keys(&self) -> Keys {
        match self {
            Change::Placed(change) => change.keys(),
            Change::Ack(lease) | Change::Fail(lease, _) | Change::PutBack(lease) => lease.key(),
            Change::Expire(expiries) => expiries.iter().map(|it| it.lease().key()).collect(),
            _ => Keys::none(),
        }
    }
}

// Nobody holds the pause before a retry.
milonga_runtime::grants_leases!(Work, |work| work.holds.longest(|hold| hold.is_claim));

impl Leased for Work {
    type Holding = Hold;

    fn leases(&self) -> &Leases<Hold> {
        &self.holds
    }

    fn renewal(leases: Vec<LeaseId>) -> Update {
        Update(Change::Renew(leases))
    }

    fn expiry(expiries: Vec<Expiry>) -> Update {
        Update(Change::Expire(expiries))
    }
}

impl Work {
    /// Whether nothing will be ready without a push or a requeue.
    pub(super) fn is_drained(&self) -> bool {
        self.backlog.ready() == 0 && self.holds.is_empty()
    }

    fn push(&mut self, letter: &Letter, key: Option<String>) -> Id {
        let Some(key) = key else { return self.backlog.push(letter) };
        self.receipts.get(&key).unwrap_or_else(|| {
            let id = self.backlog.push(letter);
            self.receipts.note(&key, id, self.settings.keys_kept);
            id
        })
    }

    fn claim(&mut self, ttl: Duration) -> Option<Answer> {
        let message = self.backlog.take_ready()?;
        let letter = self.backlog.letters.get(message)?;
        let lease = self.holds.grant(ttl, Hold { message, is_claim: true });
        Some(Answer { message: Some(message), claim: Some((lease, letter)) })
    }

    fn finish(&mut self, id: Id) -> Option<Id> {
        let letter = self.backlog.letters.take(id)?;
        self.backlog.advance(id, &letter);
        Some(id)
    }

    fn expire(&mut self, expiry: Expiry) {
        match self.holds.expire(expiry) {
            Some(Hold { message, is_claim: true }) => drop(self.fail(message, None)),
            Some(Hold { message, is_claim: false }) => self.backlog.make_ready(message),
            None => {}
        }
    }

    /// With no cause, its claim ran out, and that was pause enough.
    fn fail(&mut self, id: Id, cause: Option<String>) -> Option<Id> {
        let mut letter = self.backlog.letters.take(id)?;
        letter.failures = letter.failures.saturating_add(1);
        let pause = cause.as_ref().map(|_| self.settings.pause_after(letter.failures));
        letter.cause = cause.unwrap_or_else(|| "its claim ran out".into());
        if letter.failures >= self.settings.attempts {
            self.dead.set(id, &letter);
            if !self.settings.waits_for_dead {
                self.backlog.advance(id, &letter);
            }
            return Some(id);
        }
        self.backlog.letters.set(id, &letter);
        match pause.filter(|pause| !pause.is_zero()) {
            Some(pause) => drop(self.holds.grant(pause, Hold { message: id, is_claim: false })),
            None => self.backlog.make_ready(id),
        }
        Some(id)
    }

    /// It keeps its id and its place if its group has waited for it, and else goes to the back.
    fn requeue(&mut self, id: Id) -> Option<Id> {
        let letter = Letter { failures: 0, cause: String::new(), ..self.dead.take(id)? };
        if letter.group.as_ref().is_none_or(|group| self.backlog.head(group) != Some(id)) {
            return Some(self.backlog.push(&letter));
        }
        self.backlog.letters.set(id, &letter);
        self.backlog.make_ready(id);
        Some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Blob;

    impl Work {
        fn change(&mut self, change: Change) -> Answer {
            self.apply(Update(change), Place::PENDING)
        }

        fn send(&mut self, group: &str, key: Option<&str>) -> Id {
            let (group, body) = ((!group.is_empty()).then(|| group.into()), Blob(Vec::new()));
            let letter = Letter { group, body, pushed: 0, failures: 0, cause: String::new() };
            self.change(Change::Push(letter, key.map(Into::into))).message.unwrap()
        }

        /// Claims all that can be.
        fn claims(&mut self) -> Vec<(Id, LeaseId)> {
            let mut claim = || {
                let answer = self.change(Change::Claim(Duration::MAX));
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
        let mut work = Work::default();
        for group in ["a", "a", "ab", "", "", "a"] {
            work.send(group, None);
        }
        let claims = work.claims();
        assert_eq!(ids(&claims), [1, 3, 4, 5]);
        assert_eq!(work.change(Change::Ack(claims[0].1)).message, Some(1));
        assert_eq!(work.change(Change::Ack(claims[0].1)).message, None);
        assert_eq!(ids(&work.claims()), [2]);
    }

    #[test]
    fn a_dead_letter_holds_its_group_only_if_that_is_the_setting() {
        for (waits_for_dead, meanwhile, requeued) in [(true, vec![], 1), (false, vec![2], 3)] {
            let (mut work, backoff) = (Work::default(), Duration::ZERO);
            work.settings = QueueSettings { attempts: 2, backoff, waits_for_dead, ..work.settings };
            assert_eq!([work.send("a", None), work.send("a", None)], [1, 2]);
            for _ in 0..2 {
                let [(1, lease)] = work.claims()[..] else { panic!("it was not retried") };
                work.change(Change::Fail(lease, "no".into()));
            }
            let claims = work.claims();
            assert_eq!((ids(&claims), work.dead.len()), (meanwhile, 1));
            assert_eq!(work.change(Change::Requeue(1)).message, Some(requeued));
            for (_, lease) in claims {
                assert_eq!(work.claims(), []);
                work.change(Change::Ack(lease));
            }
            assert_eq!(ids(&work.claims()), [requeued]);
        }
    }

    #[test]
    fn a_key_is_remembered_for_as_many_pushes_as_are_kept() {
        let mut work = Work::default();
        work.settings.keys_kept = 2;
        assert_eq!(
            ["x", "y", "x", "z", "y", "x"].map(|key| work.send("", Some(key))),
            [1, 2, 1, 3, 2, 4]
        );
    }

    #[test]
    fn pauses_double_up_to_the_longest() {
        let pauses = [1, 2, 3, 11, u32::MAX].map(|nth| QueueSettings::default().pause_after(nth));
        assert_eq!(pauses.map(|pause| pause.as_millis()), [100, 200, 400, 60_000, 60_000]);
    }
}
