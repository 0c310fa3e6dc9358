//! The offsets of one epoch.
//!
//! A counter and a table cannot be updated one after the other: of two cores, the one with the
//! later offset could reach a stream first, and its backpointers would miss the earlier offset.
//! So there is one atomic step, the swap of the pointer to the latest [`Grant`]. The table trails
//! that pointer by at most one grant, because a core installs a grant before it replaces it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use milonga_protocol::wire::{Backpointers, Offset, Refusal, Reply};

use crate::grant::{Claim, Grant, Plan};
use crate::slot::Slot;
use crate::sync::{AtomicBool, Pointer};
use crate::table::{Remains, Table};
use crate::watchers::{Cores, News, Topic, Watchers};

/// The tail and a topic's backpointers at one instant. The whole log has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot {
    pub(crate) tail: Offset,
    pub(crate) backpointers: Backpointers,
}

/// What the cores share while they serve an epoch.
pub(crate) struct Issuer {
    latest: Pointer<Grant>,
    table: Table,
    exhausted: AtomicBool,
    log_watchers: Watchers,
    /// Cores that follow a stream which has no slot. Following must not use up the table, so they
    /// hear of the first grant to every stream: a cost once per stream, not once per grant.
    newcomer_watchers: Watchers,
}

impl Issuer {
    pub(crate) fn new(base: Offset, max_streams: usize) -> Self {
        Self {
            latest: Pointer::new(Grant::new(base, Arc::default())),
            table: Table::new(max_streams),
            exhausted: AtomicBool::new(false),
            log_watchers: Watchers::default(),
            newcomer_watchers: Watchers::default(),
        }
    }

    /// Answers a batch of claims, in order, with one grant, and adds to `news` who must hear of it.
    pub(crate) fn grant(&self, claims: &[Claim], news: &mut News, answer: &mut impl FnMut(Reply)) {
        let mut plan = Plan::default();
        let admitted: Vec<bool> = claims.iter().map(|claim| self.admit(claim, &mut plan)).collect();
        let Some(grant) = self.append(Arc::new(plan)) else {
            // The log ends within the batch, so each claim is on its own.
            return match claims {
                [_] => answer(Refusal::Full.into()),
                _ => claims.chunks(1).for_each(|alone| self.grant(alone, news, answer)),
            };
        };
        grant.install();
        self.collect_news(&grant, news);
        let mut dealer = grant.dealer();
        for (claim, admitted) in claims.iter().zip(admitted) {
            answer(if admitted { dealer.deal(claim) } else { Refusal::Full.into() });
        }
        dealer.finish();
    }

    /// Adds a claim to the plan, if the table has room for all of its streams.
    fn admit(&self, claim: &Claim, plan: &mut Plan) -> bool {
        let fits = claim.streams.is_empty() || self.table.has_room_for(&claim.streams);
        match fits {
            true => plan.add(claim, &self.table),
            false => self.exhausted.store(true, Release),
        }
        fits
    }

    /// Makes a plan the latest grant, unless the log has too few offsets left.
    fn append(&self, plan: Arc<Plan>) -> Option<Arc<Grant>> {
        loop {
            let latest = self.latest.load();
            let grant = Arc::new(Grant::new(latest.end(), plan.clone()));
            if grant.end() > Offset::END {
                return None;
            }
            latest.install();
            if self.latest.replace(&latest, grant.clone()) {
                return Some(grant);
            }
        }
    }

    fn collect_news(&self, grant: &Grant, news: &mut News) {
        self.log_watchers.take().tell(None, news);
        for (stream, slot, before) in grant.streams() {
            let of_newcomers = match before.newest() {
                None => self.newcomer_watchers.peek(),
                Some(_) => Cores::default(),
            };
            slot.watchers.take().union(of_newcomers).tell(Some(stream), news);
        }
    }

    pub(crate) fn tail(&self, topic: Topic) -> Snapshot {
        loop {
            let latest = self.latest.load();
            let backpointers = topic.and_then(|stream| {
                latest.install();
                self.table.get(stream).map(Slot::read)
            });
            let backpointers = backpointers.unwrap_or_default();
            // Only a later grant to this very stream can have spoiled the reading.
            if backpointers.newest().is_none_or(|newest| newest < latest.end()) {
                return Snapshot { tail: latest.end(), backpointers };
            }
        }
    }

    /// As [`Issuer::tail`], and `core` is sure to be in the news of a grant to the topic if the
    /// result lacks one. It may also be told of grants that it has seen.
    pub(crate) fn watch(&self, topic: Topic, core: usize) -> Snapshot {
        match topic {
            None => self.log_watchers.add(core),
            Some(stream) => {
                let slot = self.table.get(stream).or_else(|| {
                    self.newcomer_watchers.add(core);
                    // The stream's first grant may have come and gone since the first look.
                    self.table.get(stream)
                });
                if let Some(slot) = slot {
                    slot.watchers.add(core);
                }
            }
        }
        self.tail(topic)
    }

    /// Stops telling `core` of first grants, when it no longer follows any stream.
    pub(crate) fn ignore_newcomers(&self, core: usize) {
        self.newcomer_watchers.remove(core);
    }

    /// Whether a claim was refused for want of room in the table.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.exhausted.load(Acquire)
    }

    pub(crate) fn into_remains(self) -> Remains {
        self.table.into_remains()
    }
}
