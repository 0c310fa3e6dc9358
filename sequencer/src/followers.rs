//! Tail queries, and the long polls of one core.

use std::time::Instant;

use milonga_protocol::wire::{Offset, Refusal, Reply, StreamId, Wait};
use milonga_server::shell::{Caller, Context, Waiters};

use crate::issuer::{Issuer, Snapshot};
use crate::watchers::Topic;

const FIRST_STREAM: Topic = Some(StreamId::from_bytes([0; 16]));

/// The waiting queries of one core, all of one epoch.
pub(crate) struct Followers {
    core: usize,
    /// By topic and `from`, so that a grant touches only those that it answers.
    waiters: Waiters<(Topic, Offset), (Topic, Caller)>,
}

impl Followers {
    pub(crate) fn new(core: usize) -> Self {
        Self { core, waiters: Waiters::default() }
    }

    /// Answers a query, now or when its topic is granted an offset.
    pub(crate) fn ask<M>(
        &mut self,
        cx: &mut Context<M>,
        issuer: &Issuer,
        caller: Caller,
        (topic, from): (Topic, Offset),
        wait: Wait,
    ) {
        let must_wait = |snapshot| wait != Wait::NONE && from >= frontier(topic, snapshot);
        // A query that need not wait watches nothing, which would cost a later grant a message.
        let mut snapshot = issuer.tail(topic);
        if must_wait(snapshot) {
            snapshot = issuer.watch(topic, self.core);
        }
        if !must_wait(snapshot) {
            return cx.reply(caller, snapshot.into());
        }
        let deadline = cx.now() + wait.duration();
        if let Err((_, caller)) = self.waiters.add((topic, from), deadline, (topic, caller)) {
            cx.reply(caller, snapshot.into());
        }
    }

    /// Answers those that were waiting for what these topics have been granted.
    pub(crate) fn wake<M>(&mut self, cx: &mut Context<M>, issuer: &Issuer, topics: Vec<Topic>) {
        for topic in topics {
            let start = (topic, Offset(0));
            if self.waiters.contains(start..=(topic, Offset(u64::MAX))) {
                // Watches again, for any that wait for a later offset.
                let snapshot = issuer.watch(topic, self.core);
                for (_, (_, caller)) in self.waiters.wake(start..(topic, frontier(topic, snapshot)))
                {
                    cx.reply(caller, snapshot.into());
                }
            }
        }
        if !self.waiters.contains((FIRST_STREAM, Offset(0))..) {
            issuer.ignore_newcomers(self.core);
        }
    }

    /// Answers those that have waited long enough, and returns the next deadline.
    pub(crate) fn expire<M>(&mut self, cx: &mut Context<M>, issuer: &Issuer) -> Option<Instant> {
        while let Some((topic, caller)) = self.waiters.expire(cx.now()) {
            cx.reply(caller, issuer.tail(topic).into());
        }
        self.waiters.deadline()
    }

    /// Tells all of them that their epoch has ended.
    pub(crate) fn dismiss<M>(&mut self, cx: &mut Context<M>) {
        for (_, (_, caller)) in self.waiters.wake(..) {
            cx.reply(caller, Refusal::WrongEpoch.into());
        }
    }
}

/// The lowest `from` that the snapshot does not answer.
fn frontier(topic: Topic, snapshot: Snapshot) -> Offset {
    match topic {
        None => snapshot.tail,
        Some(_) => snapshot.last.map_or(Offset(0), Offset::next),
    }
}

impl From<Snapshot> for Reply {
    fn from(Snapshot { tail, last }: Snapshot) -> Self {
        Self::Tail { tail, last }
    }
}
