//! Where a reader is, and how far it is going.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Backpointers, Epoch, Layout, Offset, StreamId};
use tokio::time::Instant;

use super::fetch::FIRST_WINDOW;
use super::page::EntryPage;
use crate::append_cache::AppendCache;
use crate::context::CallContext;
use crate::retry::AttemptError;
use crate::tail;

/// A reader's run up to one tail, in one epoch.
#[derive(Debug)]
pub(super) struct Pass {
    pub(super) epoch: Epoch,
    pub(super) tail: Offset,
    /// The stream's last offsets below the tail.
    pub(super) backpointers: Backpointers,
    /// Every offset below the tail was granted before the pass began, so all its holes share one
    /// deadline, however many there are.
    pub(super) fill_at: Instant,
    /// The stream's offsets that the index has named, up to `listed_end`.
    pub(super) listed: VecDeque<Offset>,
    pub(super) listed_end: Offset,
    /// How many entries to read at once.
    pub(super) window: usize,
    pub(super) cache: Option<Arc<AppendCache>>,
}

impl Pass {
    pub(super) async fn begin(
        routes: &Routes,
        stream: Option<StreamId>,
        from: Offset,
        wait: Duration,
        context: &CallContext,
    ) -> Result<Self, AttemptError> {
        let (tail, backpointers) = tail::watch(routes, stream, from, wait.into()).await?;
        Ok(Self {
            epoch: routes.layout.epoch,
            tail,
            backpointers,
            fill_at: Instant::now() + context.hole_timeout,
            listed: VecDeque::new(),
            listed_end: Offset(0),
            window: FIRST_WINDOW,
            cache: context.cache.clone(),
        })
    }
}

/// The offset below which a reader has seen everything.
#[derive(Debug)]
pub(super) struct ReadPosition {
    /// True in every epoch.
    firm: Offset,
    /// True on the word of one epoch's sequencer. The next epoch's base can be lower.
    claimed: Option<(Epoch, Offset)>,
    new: bool,
}

impl ReadPosition {
    pub(super) fn at(offset: Offset) -> Self {
        Self { firm: offset, claimed: None, new: true }
    }

    pub(super) fn next(&self) -> Offset {
        self.claimed.map_or(self.firm, |(_, claimed)| claimed)
    }

    /// Whether no page has been read from here.
    pub(super) fn is_new(&self) -> bool {
        self.new
    }

    /// Drops what an earlier sequencer said about offsets that may since have been granted again.
    pub(super) fn enter(&mut self, layout: &Layout) {
        if let Some((epoch, claimed)) = self.claimed.take_if(|(epoch, _)| *epoch != layout.epoch)
            && epoch.next() == layout.epoch
        {
            self.firm = self.firm.max(claimed.min(layout.base));
        }
    }

    pub(super) fn advance(&mut self, layout: &Layout, page: &EntryPage) {
        let past_entries = page.entries.last().map(|entry| entry.offset.next());
        self.firm = self.firm.max(page.end.min(layout.base)).max(past_entries.unwrap_or_default());
        self.claimed = Some((layout.epoch, page.end));
        self.new = false;
    }
}
