//! The offsets of one epoch.
//!
//! A counter and a table cannot be updated one after the other: of two cores, the one with the
//! later offset could reach a stream first, and its backpointer would miss the earlier offset.
//! So there is one atomic step, the swap of the pointer to the latest [`TokenGrant`]. The table
//! trails that pointer by at most one grant, because a core installs a grant before it replaces it.
//! The time is settled in the same step, so it never falls as offsets rise.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use milonga_protocol::wire::{Layout, Offset, Refusal, Reply, Timestamp};

use crate::grant::{GrantPlan, TokenGrant, TokenRequest};
use crate::slot::StreamSlot;
use crate::sync::{AtomicBool, Pointer};
use crate::table::{RetiredTable, StreamTable};
use crate::watchers::{Cores, Topic, Wakeups, Watchers};

/// The tail and a topic's last offset at one instant. The whole log has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Snapshot {
    pub(crate) tail: Offset,
    pub(crate) last: Option<Offset>,
}

/// What the cores share while they serve an epoch.
pub(crate) struct Issuer {
    /// When the epoch started here, by the monotonic clock and by the log's.
    started: (Instant, Timestamp),
    latest: Pointer<TokenGrant>,
    table: StreamTable,
    exhausted: AtomicBool,
    log_watchers: Watchers,
    /// Cores that follow a stream which has no slot. Following must not use up the table, so they
    /// hear of the first grant to every stream: a cost once per stream, not once per grant.
    newcomer_watchers: Watchers,
}

impl Issuer {
    pub(crate) fn new(layout: &Layout, now: Instant, max_streams: usize) -> Self {
        Self {
            started: (now, layout.time),
            latest: Pointer::new(TokenGrant::new(layout.base, layout.time, Arc::default())),
            table: StreamTable::new(max_streams),
            exhausted: AtomicBool::new(false),
            log_watchers: Watchers::default(),
            newcomer_watchers: Watchers::default(),
        }
    }

    /// Answers a batch of requests, in order, with one grant, and adds to `wakeups` who must hear
    /// of it.
    pub(crate) fn grant(
        &self,
        requests: &[TokenRequest],
        now: Instant,
        wakeups: &mut Wakeups,
        answer: &mut impl FnMut(Reply),
    ) {
        let mut plan = GrantPlan::default();
        let admitted: Vec<bool> =
            requests.iter().map(|request| self.admit(request, &mut plan)).collect();
        let Some(grant) = self.append(Arc::new(plan), self.time_at(now)) else {
            // The log ends within the batch, so each request is on its own.
            return match requests {
                [_] => answer(Refusal::Full.into()),
                _ => requests.chunks(1).for_each(|alone| self.grant(alone, now, wakeups, answer)),
            };
        };
        grant.install();
        self.collect_wakeups(&grant, wakeups);
        let mut splitter = grant.splitter();
        for (request, admitted) in requests.iter().zip(admitted) {
            answer(if admitted { splitter.next_tokens(request) } else { Refusal::Full.into() });
        }
        splitter.finish();
    }

    /// Another core can have started the epoch after this one read its clock.
    fn time_at(&self, now: Instant) -> Timestamp {
        let (instant, time) = self.started;
        time.after(now.saturating_duration_since(instant))
    }

    /// Adds a request to the plan, if the table has room for all of its streams.
    fn admit(&self, request: &TokenRequest, plan: &mut GrantPlan) -> bool {
        let streams = request.streams.iter().map(|&(stream, _)| stream);
        let fits = request.streams.is_empty() || self.table.has_room_for(streams);
        match fits {
            true => plan.add(request, &self.table),
            false => self.exhausted.store(true, Release),
        }
        fits
    }

    /// Makes a plan the latest grant, unless the log has too few offsets left.
    fn append(&self, plan: Arc<GrantPlan>, time: Timestamp) -> Option<Arc<TokenGrant>> {
        loop {
            let latest = self.latest.load();
            let grant = Arc::new(latest.successor(time, plan.clone()));
            if grant.end() > Offset::END {
                return None;
            }
            latest.install();
            if self.latest.replace(&latest, grant.clone()) {
                return Some(grant);
            }
        }
    }

    fn collect_wakeups(&self, grant: &TokenGrant, wakeups: &mut Wakeups) {
        self.log_watchers.take().tell(None, wakeups);
        for (stream, slot, before) in grant.streams() {
            let of_newcomers = match before {
                None => self.newcomer_watchers.peek(),
                Some(_) => Cores::default(),
            };
            slot.watchers.take().union(of_newcomers).tell(Some(stream), wakeups);
        }
    }

    pub(crate) fn tail(&self, topic: Topic) -> Snapshot {
        loop {
            let latest = self.latest.load();
            let last = topic.and_then(|stream| {
                latest.install();
                self.table.get(stream).and_then(StreamSlot::last)
            });
            // Only a later grant to this very stream can have spoiled the reading.
            if last.is_none_or(|last| last < latest.end()) {
                return Snapshot { tail: latest.end(), last };
            }
        }
    }

    /// As [`Issuer::tail`], and `core` is sure to be among the wake-ups of a grant to the topic if
    /// the result lacks one. It may also be told of grants that it has seen.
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

    /// Whether a request was refused for want of room in the table.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.exhausted.load(Acquire)
    }

    pub(crate) fn retire(self) -> RetiredTable {
        self.table.retire()
    }
}
