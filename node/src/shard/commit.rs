//! Changing the catalog: journal first, then memory, then the answer.

use std::collections::VecDeque;
use std::mem;

use milonga_protocol::wire::{Reply, StreamId};

use super::Shard;
use super::disk::Purpose;
use crate::router::{Asker, Cx};
use crate::store::catalog::Change;
use crate::store::journal::{Contents, Journal};

/// A record takes no more changes once they have this share of the journal.
const RECORD_SHARE: usize = 16;

pub(super) struct Commits {
    pub(super) journal: Journal,
    /// What the journal held when its last record landed.
    pub(super) durable: Contents,
    queued: VecDeque<(Change, Option<Asker>)>,
    /// The changes of the record in flight, who asked for each, and its copies still to land.
    changes: Vec<Change>,
    askers: Vec<Option<Asker>>,
    copies: usize,
}

impl Commits {
    pub(super) fn new(journal: Journal) -> Self {
        Self {
            durable: journal.contents(),
            journal,
            queued: VecDeque::new(),
            changes: Vec::new(),
            askers: Vec::new(),
            copies: 0,
        }
    }

    /// Changes are applied in the order in which they are pushed.
    pub(super) fn push(&mut self, change: Change, asker: Option<Asker>) {
        self.queued.push_back((change, asker));
    }

    /// Writes the catalog afresh, in the other half of the journal.
    pub(super) fn renew(&mut self) {
        self.journal.renew();
        self.push(Change::Witness, None);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.copies == 0
    }

    /// The changes that are not yet in the catalog.
    fn pending(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().chain(self.queued.iter().map(|(change, _)| change))
    }

    /// The streams whose trim is not yet in the catalog.
    pub(super) fn trimmed_streams(&self) -> impl Iterator<Item = StreamId> {
        self.pending().filter_map(|it| if let Change::Trimmed(id, _) = it { *id } else { None })
    }

    pub(super) fn has_discard(&self) -> bool {
        self.pending().any(|change| matches!(change, Change::Discarded(_)))
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = Asker> {
        self.askers.drain(..).chain(self.queued.drain(..).map(|(_, asker)| asker)).flatten()
    }
}

impl Shard {
    pub(super) fn write_journal(&mut self, cx: Cx) {
        let mut room = self.geometry().journal_bytes as usize / RECORD_SHARE;
        let commits = &mut self.commits;
        if commits.copies > 0 || commits.queued.is_empty() {
            return;
        }
        while room > 0
            && let Some((change, asker)) = commits.queued.pop_front()
        {
            room = room
                .saturating_sub(postcard::experimental::serialized_size(&change).unwrap_or(room));
            commits.changes.push(change);
            commits.askers.push(asker);
        }
        let Some(write) = commits.journal.append(&mut self.catalog, &commits.changes) else {
            tracing::error!("{}: the catalog has outgrown its journal", self.setup.path);
            return self.fail(cx);
        };
        commits.copies = write.positions.len();
        for position in write.positions {
            self.disk.write_bytes(cx, position, &write.bytes, Purpose::Journal);
        }
    }

    pub(super) fn journal_written(&mut self, cx: Cx) {
        self.commits.copies -= 1;
        if self.commits.copies > 0 {
            return;
        }
        self.commits.durable = self.commits.journal.contents();
        let (changes, askers) =
            (mem::take(&mut self.commits.changes), mem::take(&mut self.commits.askers));
        if changes.iter().any(|change| !matches!(change, Change::Witness)) {
            self.commits.push(Change::Witness, None);
        }
        for (change, asker) in changes.into_iter().zip(askers) {
            let free = self.catalog.zones.free.len();
            self.catalog.apply(change.clone());
            let reply = self.applied(cx, change);
            self.writer.leave_free_zone(&self.catalog);
            if self.catalog.zones.free.len() > free {
                self.compactor.take_spare(&mut self.catalog);
            }
            asker.into_iter().for_each(|asker| asker.answer(cx, reply.clone()));
        }
    }

    /// Brings the rest of the shard into line with the catalog, and returns the asker's reply.
    fn applied(&mut self, cx: Cx, change: Change) -> Reply {
        match change {
            Change::Sealed(epoch) => return self.answer_seal(epoch),
            Change::Opened(place) => {
                self.writer.opened(place);
                self.catalog.zones.vacate(place.zone);
                self.compactor.review();
            }
            Change::Closed(closing) => {
                if let Some((index, closing)) = self.writer.closed().zip(closing) {
                    let segment = &closing.listed.segment;
                    self.cache.insert(segment.place.id, index);
                    self.compactor.earn(segment, self.geometry().zone_bytes);
                }
                self.census.hand_over(&self.catalog);
                self.review_space();
            }
            Change::Freed(segment) => {
                self.freed(cx, segment);
                self.compactor.review();
            }
            Change::Moved(_) => self.moved(cx),
            Change::Trimmed(stream, _) => {
                match stream {
                    Some(stream) => self.census.hand_over_one(stream),
                    None => self.census.invalidate(),
                }
                self.wake_readers(cx, ..self.catalog.trimmed);
                self.review_space();
            }
            Change::Installed(layout) => {
                cx.publish(layout);
                self.census.invalidate();
                // Another controller's install of this layout would otherwise wait for the new
                // epoch's writes to drain, which under load they never do.
                mem::take(&mut self.draining).into_iter().for_each(|job| self.run(cx, job));
                self.review_space();
            }
            Change::Discarded(_) => {
                self.cache.clear();
                self.compactor.spoil();
                self.review_space();
            }
            Change::Groomed(_)
            | Change::Partial(..)
            | Change::Started(_)
            | Change::Vouched { .. }
            | Change::Covered(_)
            | Change::Witness => {}
        }
        Reply::Done
    }

    fn review_space(&mut self) {
        self.reclaimer.review();
        self.compactor.review();
    }
}
