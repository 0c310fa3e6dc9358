//! Settling offsets for good: completing what the head holds, and writing junk where it has nothing.
//!
//! A fill gives a unit only what the one before holds durably, and always a whole part.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all, try_join_all};
use futures_util::{FutureExt, StreamExt, stream};
use rangemap::RangeSet;

use super::{ChainClient, Filler};
use crate::transport::{CallError, Copied, Failure, Found, Peer, UnitClient};
use crate::wire::{
    Batch, Entry, Offset, Refusal, Request, Row, Scan, Share, Stamp, Wait, WriteMode,
};

/// Ranges of holes that are filled at once, and damaged entries among them.
const FILLS_IN_FLIGHT: usize = 64;
/// How long a fill request has to be met before the call fails, and its caller asks again.
const REQUEST_WAIT: Duration = Duration::from_millis(500);

/// What some offsets hold for good, in no order. The others of a range are trimmed.
type Settled = Vec<(Range<Offset>, Stamp)>;

impl ChainClient {
    /// Settles an offset, and returns what it holds, or none if it is trimmed.
    pub fn fill(&self, offset: Offset) -> BoxFuture<'_, Result<Option<Entry>, CallError>> {
        self.settle(offset, WriteMode::Complete).boxed()
    }

    /// Like [`ChainClient::fill`], and also replaces every damaged copy.
    pub fn repair(&self, offset: Offset) -> BoxFuture<'_, Result<Option<Entry>, CallError>> {
        async move {
            let entry = self.settle(offset, WriteMode::Repair).await?;
            if entry.is_none() {
                // A trim that stopped halfway has left nothing to repair from, so it is finished.
                for [earlier, later] in self.units.array_windows() {
                    match later.take_marks(earlier).await {
                        // The scrub has the rights that this caller lacks.
                        Err(error) if error.is(&Refusal::Forbidden) => break,
                        result => result?,
                    }
                }
            }
            Ok(entry)
        }
        .boxed()
    }

    /// Settles every offset of the chain's `share` in `range` that any unit lacks, and says how
    /// many there were. One that is lost to damage fails the call, after the rest have been filled.
    pub fn fill_holes<'a>(
        &'a self,
        share: &'a Share<'_>,
        range: Range<Offset>,
    ) -> BoxFuture<'a, Result<usize, CallError>> {
        async move {
            let Some(mut range) = share.clip(&range) else { return Ok(0) };
            let (mut filled, mut result) = (0, Ok(()));
            while !range.is_empty() {
                let pages = self.units.iter().map(|unit| unit.gaps(range.clone()));
                let pages = try_join_all(pages).await?;
                let end = pages.iter().map(|page| page.end).fold(range.end, Offset::min);
                let gaps = pages.into_iter().flat_map(|page| page.ranges);
                let gaps = gaps.map(|gap| gap.start..gap.end.min(end)).filter(|it| !it.is_empty());
                let holes = RangeSet::from_iter(gaps).into_iter().flat_map(|it| share.within(it));
                let holes = Vec::from_iter(holes);
                filled += holes.iter().map(|hole| hole.end.since(hole.start)).sum::<usize>();
                match self.fill_ranges(holes).await {
                    Err(error) if error.is(&Refusal::Corrupt) => result = Err(error),
                    other => drop(other?),
                }
                range.start = end;
            }
            result.map(|()| filled)
        }
        .boxed()
    }

    /// Settles ranges whose offsets are all this chain's, and returns the stamps of those that are
    /// not trimmed. A caller that may not write has a controller do it, and learns no stamps.
    ///
    /// An offset that is lost to damage fails the call, after the rest have been filled.
    pub fn fill_ranges(
        &self,
        ranges: Vec<Range<Offset>>,
    ) -> BoxFuture<'_, Result<Settled, CallError>> {
        if let Filler::Controller(sequencer) = &self.filler {
            return self.request_fills(sequencer.as_ref(), ranges).boxed();
        }
        let limits = self.layout.parts;
        let most = (limits.bytes as usize / (2 * size_of::<Row>())).max(1);
        let cut = move |mut range: Range<Offset>| {
            std::iter::from_fn(move || {
                let end = limits.part_from(range.start).end.min(range.start.plus(most));
                let start = std::mem::replace(&mut range.start, end);
                Some(start..end.min(range.end)).filter(|piece| !piece.is_empty())
            })
        };
        let fills = stream::iter(ranges.into_iter().flat_map(cut)).map(|it| self.fill_piece(it));
        all_despite_damage(fills.buffered(FILLS_IN_FLIGHT).boxed()).boxed()
    }

    /// Settles what it can of some offsets without a look at any one of them.
    async fn fill_together(&self, piece: Range<Offset>) -> Result<Copied, CallError> {
        let (junk, later) = (Batch::junk(piece.clone()), &self.units[1..]);
        if self.head().write_batch(WriteMode::Propose, junk.clone()).await? != Some(Stamp::Junk) {
            return self
                .head()
                .copy_parts(piece, later, WriteMode::Complete, self.layout.parts)
                .await;
        }
        for unit in later {
            unit.store(WriteMode::Complete, junk.clone()).await?;
        }
        Ok(Copied { stamps: vec![(piece, Stamp::Junk)], missed: Vec::new() })
    }

    async fn fill_piece(&self, piece: Range<Offset>) -> Result<Settled, CallError> {
        use {Failure::Refused, Failure::Unexpected, Refusal::Corrupt};
        let Copied { mut stamps, missed } = match self.fill_together(piece.clone()).await {
            Err(CallError { failure: Refused(Corrupt) | Unexpected, .. }) => {
                Copied { stamps: Vec::new(), missed: vec![piece] }
            }
            copied => copied?,
        };
        let fill = move |offset: Offset| async move {
            let stamp = self.fill(offset).await?.map(|entry| (offset..offset.next(), entry.stamp));
            Ok(Vec::from_iter(stamp))
        };
        let missed = Vec::from_iter(missed.into_iter().flat_map(|it| it.start.0..it.end.0));
        let fills = stream::iter(missed).map(Offset).map(fill).buffered(FILLS_IN_FLIGHT);
        stamps.extend(all_despite_damage(fills.boxed()).await?);
        Ok(stamps)
    }

    /// The first unit whose copy is not damaged acts as the head: an entry that it lacks was
    /// never acknowledged, and its write-once rule settles a race with a slow writer.
    async fn settle(&self, offset: Offset, mode: WriteMode) -> Result<Option<Entry>, CallError> {
        if let Filler::Controller(sequencer) = &self.filler {
            return self.request_fill(sequencer.as_ref(), offset).await;
        }
        let mut head = 0;
        let entry = loop {
            match claim(&self.units[head], offset).await {
                Err(error) if error.is(&Refusal::Corrupt) && head + 1 < self.units.len() => {
                    head += 1
                }
                result => break result?,
            }
        };
        let Some(entry) = entry else { return Ok(None) };
        let (range, later) = (offset..offset.next(), &self.units[head + 1..]);
        if entry.stamp != Stamp::Junk {
            let gaps = try_join_all(later.iter().map(|unit| unit.gaps(range.clone()))).await?;
            if gaps.iter().any(|page| !page.ranges.is_empty()) {
                let limits = self.layout.parts;
                self.units[head].copy_parts(range, later, WriteMode::Complete, limits).await?;
            }
        }
        let damaged = self.units[..head].iter().map(|unit| (unit, WriteMode::Repair));
        for (unit, mode) in later.iter().map(|unit| (unit, mode)).chain(damaged) {
            let held = match unit.write(offset, mode, &entry).await {
                // The head has lost an entry, and this copy of it may be too damaged to restore it.
                Ok(Some(stamp)) if stamp != entry.stamp => {
                    unit.write(offset, WriteMode::Repair, &entry).await
                }
                held => held,
            };
            match held {
                Ok(Some(stamp)) if stamp == entry.stamp => {}
                Ok(Some(_)) => return Err(unit.peer.error(Failure::Unexpected)),
                Ok(None) => return Ok(None),
                // A drive with no room for a repair must not keep a good copy from being read.
                Err(error) if mode == WriteMode::Repair && error.is(&Refusal::Full) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(entry))
    }

    /// Asks a controller to settle some offsets, and waits a while for the last of them.
    async fn request_fills(
        &self,
        sequencer: Option<&Peer>,
        ranges: Vec<Range<Offset>>,
    ) -> Result<Settled, CallError> {
        let Some((sequencer, last)) = sequencer.zip(ranges.last()) else { return Ok(Vec::new()) };
        try_join_all(ranges.iter().map(|it| sequencer.call(Request::RequestFill(it.clone()))))
            .await?;
        let awaited = Offset(last.end.0.saturating_sub(1));
        let scan = Scan { wait: REQUEST_WAIT.into(), ..Scan::new(awaited..last.end, 0) };
        self.last().scan(scan).await.map(|_| Vec::new())
    }

    /// Has a controller settle an offset, and believes only what is final, as any reader does.
    async fn request_fill(
        &self,
        sequencer: Option<&Peer>,
        offset: Offset,
    ) -> Result<Option<Entry>, CallError> {
        if let Some(sequencer) = sequencer {
            sequencer.call(Request::RequestFill(offset..offset.next())).await?;
        }
        match self.read_and_ask_upstream(offset, REQUEST_WAIT.into()).await {
            Ok(Found::Entry(entry)) => return Ok(Some(entry)),
            Ok(Found::Trimmed) => return Ok(None),
            Ok(Found::Unwritten) => {}
            Err(error) if error.is(&Refusal::Corrupt) => {
                let copies = join_all(self.units.iter().map(|unit| unit.verify(offset))).await;
                if copies.iter().all(|copy| copy.as_ref().is_err_and(|it| it.is(&Refusal::Corrupt)))
                {
                    return Err(error);
                }
            }
            Err(error) => return Err(error),
        }
        Err(self.last().peer.error(Failure::Unsettled(offset)))
    }
}

/// Stops at the first failure, unless that is damage, which is reported at the end.
async fn all_despite_damage(
    mut fills: stream::BoxStream<'_, Result<Settled, CallError>>,
) -> Result<Settled, CallError> {
    let (mut settled, mut damage) = (Settled::new(), None);
    while let Some(result) = fills.next().await {
        match result {
            Err(error) if error.is(&Refusal::Corrupt) => damage = Some(error),
            result => settled.extend(result?),
        }
    }
    damage.map_or(Ok(settled), Err)
}

/// What `unit` holds once it has been offered junk.
async fn claim(unit: &UnitClient, offset: Offset) -> Result<Option<Entry>, CallError> {
    let junk = Entry::junk(offset);
    match unit.write(offset, WriteMode::Propose, &junk).await? {
        None => Ok(None),
        Some(Stamp::Junk) => Ok(Some(junk)),
        Some(Stamp::Data(_)) => match unit.read(offset, Wait::NONE).await? {
            Found::Entry(entry) => Ok(Some(entry)),
            Found::Trimmed => Ok(None),
            Found::Unwritten => Err(unit.peer.error(Failure::Unexpected)),
        },
    }
}
