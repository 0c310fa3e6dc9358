//! Where a reader is, and how far it is going.

use std::sync::Arc;
use std::time::Duration;

use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Epoch, Layout, Offset, StreamId};
use tokio::time::Instant;

use super::page::EntryPage;
use crate::append::AppendCache;
use crate::context::CallContext;
use crate::retry::AttemptError;
use crate::tail;

/// A reader's way up to one tail, in one epoch.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub(super) epoch: Epoch,
    pub(crate) tail: Offset,
    /// Nothing from here to the tail is the reader's.
    pub(super) clear_from: Offset,
    /// Every offset below the tail was granted before the pass began, so all its holes share one
    /// deadline, however many there are.
    pub(super) fill_at: Instant,
    pub(super) cache: Option<Arc<AppendCache>>,
}

impl Pass {
    pub(crate) fn new(
        layout: &Layout,
        tail: Offset,
        clear_from: Offset,
        context: &CallContext,
    ) -> Self {
        let (fill_at, cache) = (Instant::now() + context.hole_timeout, context.cache.clone());
        Self { epoch: layout.epoch, tail, clear_from, fill_at, cache }
    }

    pub(super) async fn begin(
        routes: &Routes,
        stream: Option<StreamId>,
        from: Offset,
        wait: Duration,
        context: &CallContext,
    ) -> Result<Self, AttemptError> {
        let (tail, last) = tail::watch(routes, stream, from, wait.into()).await?;
        let clear_from = stream.map_or(tail, |_| last.map_or(routes.layout.base, Offset::next));
        Ok(Self::new(&routes.layout, tail, clear_from, context))
    }
}

/// The offset below which a reader has seen everything.
#[derive(Clone, Debug)]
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
