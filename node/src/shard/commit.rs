//! Changing the catalog: the journal first, then memory, then the reply.

use std::collections::VecDeque;

use milonga_protocol::wire::StreamId;

use super::disk::CompletedWrite;
use super::durable::{Durable, WriteQueue};
use super::purpose::{ShardDisk, WritePurpose};
use super::reply_to::ReplyTo;
use crate::store::catalog::{Catalog, CatalogChange};
use crate::store::journal::{CatalogJournal, JournalContents};

/// A record takes no more changes once they have this share of the journal.
const RECORD_SHARE: usize = 16;

/// A change, and who asked for it.
pub(super) type Commit = (CatalogChange, Option<ReplyTo>);

/// The catalog no longer fits in its journal.
pub(super) struct JournalOverflow;

/// Writes changes to the journal, one record at a time.
pub(super) struct Committer {
    journal: CatalogJournal,
    /// What the journal held when its last record landed.
    contents: JournalContents,
    queued: VecDeque<Commit>,
    in_flight: WriteQueue<Vec<Commit>, 2>,
}

impl Committer {
    pub(super) fn new(journal: CatalogJournal) -> Self {
        let contents = journal.contents();
        Self { journal, contents, queued: VecDeque::new(), in_flight: WriteQueue::new() }
    }

    /// Changes are applied in the order in which they are pushed.
    pub(super) fn push(&mut self, change: CatalogChange, reply_to: Option<ReplyTo>) {
        self.queued.push_back((change, reply_to));
    }

    /// Writes the catalog afresh, in the other half of the journal.
    pub(super) fn renew(&mut self) {
        self.journal.renew();
        self.push(CatalogChange::Noop, None);
    }

    /// Writes the next record, unless one is in flight.
    pub(super) fn write(
        &mut self,
        disk: &mut ShardDisk,
        catalog: &mut Durable<Catalog>,
    ) -> Result<(), JournalOverflow> {
        if !self.in_flight.is_empty() || self.queued.is_empty() {
            return Ok(());
        }
        let (mut changes, mut room) = (Vec::new(), self.journal.half_len() / RECORD_SHARE);
        while room > 0
            && let Some((change, _)) = self.queued.get(changes.len())
        {
            room = room
                .saturating_sub(postcard::experimental::serialized_size(change).unwrap_or(room));
            changes.push(change.clone());
        }
        let record = catalog.next_record(&mut self.journal, &changes).ok_or(JournalOverflow)?;
        let copies =
            record.positions.map(|at| disk.write_bytes(at, &record.bytes, WritePurpose::Journal));
        self.in_flight.push(copies, self.queued.drain(..changes.len()).collect());
        Ok(())
    }

    /// One copy of a record has landed. Once both have, returns its changes, to be applied.
    pub(super) fn written(&mut self, written: CompletedWrite) -> Option<Durable<Vec<Commit>>> {
        self.in_flight.complete(written);
        let commits = self.in_flight.pop()?;
        self.contents = self.journal.contents();
        if commits.iter().any(|(change, _)| !matches!(change, CatalogChange::Noop)) {
            self.push(CatalogChange::Noop, None);
        }
        Some(commits)
    }

    pub(super) fn contents(&self) -> JournalContents {
        self.contents
    }

    /// Whether the catalog has grown so large that appends must stop.
    pub(super) fn is_crowded(&self) -> bool {
        self.journal.is_crowded()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.in_flight.is_empty()
    }

    /// The changes that are not yet in the catalog.
    fn pending(&self) -> impl Iterator<Item = &CatalogChange> {
        self.in_flight.iter().flatten().chain(&self.queued).map(|(change, _)| change)
    }

    /// The streams whose trim is not yet in the catalog.
    pub(super) fn trimmed_streams(&self) -> impl Iterator<Item = StreamId> {
        self.pending()
            .filter_map(|it| if let CatalogChange::Trimmed(id, _) = it { *id } else { None })
    }

    /// Whether entries are about to leave the indexes: discarded, or of forgotten streams.
    pub(super) fn has_discard(&self) -> bool {
        self.pending()
            .any(|it| matches!(it, CatalogChange::Discarded(_) | CatalogChange::Forgotten(_)))
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        let commits = self.in_flight.abandon().flatten().chain(self.queued.drain(..));
        commits.filter_map(|(_, reply_to)| reply_to)
    }
}
