//! Entries that go down one chain together, and land or lose together.

use std::ops::Range;
use std::sync::OnceLock;

use milonga_protocol::transport::{CallError, ChainClient, Landing, Routes};
use milonga_protocol::wire::{
    Batch, Checksummer, Form, Layout, Offset, PartHeader, Refusal, Stamp, StreamId, TableWriter,
    Tokens, Write, WriteMode,
};
use rangemap::RangeMap;
use tokio::time::Instant;

use super::entries::Entries;
use super::payloads::Payloads;
use super::receipt::Outcome;
use super::{AppendCache, AppendId};

/// How far a part has come.
pub(super) enum PartState {
    /// No unit can hold it.
    Unsent,
    /// A unit may hold it. Until that is settled, its entries take no other offsets.
    Exposed,
    /// Every unit holds it.
    Held,
    /// No unit ever will.
    Lost,
    /// The same, since its head has no room for one of its streams.
    OverStreamLimit,
    /// A fill has found these stamps. Its other offsets are trimmed.
    Settled(Vec<(Range<Offset>, Stamp)>),
}

pub(super) struct Part {
    /// Their numbers in the run.
    pub(super) entries: Range<usize>,
    /// That of the first.
    pub(super) id: AppendId,
    pub(super) state: PartState,
    write: Write,
}

/// Cuts entries that have been granted offsets into parts. `streams` is what was asked for. If the
/// run `is_divided`, the entries of a part are all on the same streams.
pub(super) fn cut(
    (entries, payloads): &(Entries, Payloads),
    mut rest: Range<usize>,
    streams: &[(StreamId, u32)],
    Tokens { mut first, time, previous }: Tokens,
    layout: &Layout,
    is_divided: bool,
) -> Vec<Part> {
    let (stamp, form) = (Stamp::Data(layout.epoch), Form::Timed(time));
    let mut clear_from =
        Vec::from_iter(previous.iter().map(|it| it.map_or(layout.base, Offset::next)));
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let room = layout.parts.part_from(first);
        let own = layout.share_of(first).and_then(|share| share.within(room.clone()).next());
        let most = rest.end.min(rest.start + own.unwrap_or(room).end.since(first));
        let group = is_divided.then(|| entries.groups(rest.start..most).next()).flatten();
        let most = group.map_or(most, |(group, _)| group.end);
        let part = entries.part(rest.start..most, layout.parts.bytes as usize);
        let whole = (part.len() > 1).then_some((first, part.len() as u16));
        let (bytes, offset_of) =
            (entries.bytes(part.clone()), |entry| first.plus(entry - part.start));
        let (mut table, mut backpointers) = (TableWriter::default(), Vec::new());
        for (group, ids) in entries.groups(part.clone()) {
            for stream in ids.iter().copied().map(StreamId::from_bytes) {
                let from = &mut clear_from[streams.partition_point(|(other, _)| *other < stream)];
                backpointers.extend((*from <= first).then_some((stream, *from)));
                *from = offset_of(group.end);
            }
            let position = (entries.bytes(group.clone()).start - bytes.start) as u32;
            table.begin(PartHeader { stamp, form, whole }, offset_of(group.start), ids, position);
            let checksummer = Checksummer::new(stamp, form, ids);
            table.extend(group.map(|entry| {
                let payload = payloads.get(entries.bytes(entry..entry + 1));
                (payload.len(), checksummer.sum(offset_of(entry), payload))
            }));
        }
        backpointers.sort_unstable();
        let mut pieces = payloads.pieces(bytes).peekable();
        let batch = Batch { table: table.finish(), body: pieces.next().unwrap_or_default() };
        let more_body = pieces.peek().is_some().then(|| pieces.collect());
        let write = Write { backpointers, more_body, ..Write::new(WriteMode::Propose, batch) };
        let id = AppendId { offset: first, epoch: layout.epoch_id() };
        (first, rest.start) = (first.plus(part.len()), part.end);
        parts.push(Part { entries: part, id, state: PartState::Unsent, write });
    }
    parts
}

impl Part {
    pub(super) fn offsets(&self) -> Range<Offset> {
        self.id.offset..self.id.offset.plus(self.entries.len())
    }

    fn stamp(&self) -> Stamp {
        Stamp::Data(self.id.epoch.epoch)
    }

    /// The offset from which a stream of the part was granted nothing before it.
    pub(super) fn backpointer(&self, stream: StreamId) -> Option<Offset> {
        self.write.backpointers.iter().find(|(id, _)| *id == stream).map(|(_, from)| *from)
    }

    pub(super) fn has_ended(&self) -> bool {
        !matches!(self.state, PartState::Unsent | PartState::Exposed)
    }

    /// Sees the part to its end, or fails and can be called again. `taken` is set when a head has
    /// taken it. The state is true whenever the future is dropped.
    pub(super) async fn advance(
        &mut self,
        routes: &Routes,
        cache: Option<&AppendCache>,
        taken: &OnceLock<Instant>,
    ) -> Result<(), CallError> {
        let (layout, was_exposed) = (&routes.layout, matches!(self.state, PartState::Exposed));
        let is_current = self.id.epoch.epoch == layout.epoch;
        // An old token is never written afresh. And the base is above everything that any unit of
        // this layout held when it was sealed.
        if !is_current && (!was_exposed || self.id.offset >= layout.base) {
            self.state = PartState::Lost;
            return Ok(());
        }
        let Some(chain) = routes.chain(self.id.offset).filter(|_| is_current) else {
            return Box::pin(self.settle(routes)).await;
        };
        let expected = cache.map(|cache| cache.expect(self.offsets(), &self.write));
        self.state = PartState::Exposed;
        match chain.append(&self.write, || _ = taken.get_or_init(Instant::now)).await {
            Landing::Held => {
                self.state = PartState::Held;
                expected.into_iter().for_each(|expected| expected.landed(&self.write));
            }
            Landing::Declined if !was_exposed => self.give_up(chain, PartState::Lost).await,
            Landing::Declined | Landing::Contested => Box::pin(self.settle(routes)).await?,
            Landing::Unanswered(error) if !was_exposed && error.is(&Refusal::StreamLimit) => {
                self.give_up(chain, PartState::OverStreamLimit).await;
            }
            Landing::Unanswered(error) if !was_exposed && !error.may_have_run() => {
                self.state = PartState::Unsent;
                return Err(error);
            }
            Landing::Unanswered(error) | Landing::Interrupted(error) => return Err(error),
        }
        Ok(())
    }

    /// Finds out what its offsets hold for good. A later layout may have divided them.
    async fn settle(&mut self, routes: &Routes) -> Result<(), CallError> {
        let (mut offsets, mut stamps) = (self.offsets(), Vec::new());
        if self.id.epoch.epoch < routes.layout.epoch && offsets.end > routes.layout.base {
            // Those are granted again, and as good as junk to this part.
            stamps.push((routes.layout.base..offsets.end, Stamp::Junk));
            offsets.end = routes.layout.base;
        }
        for (share, chain) in routes.shares().filter(|(share, _)| share.clip(&offsets).is_some()) {
            stamps.extend(chain.fill_ranges(share.within(offsets.clone()).collect()).await?);
        }
        self.state = PartState::Settled(stamps);
        Ok(())
    }

    /// Leaves a part that no unit can hold, and spares readers the wait for it if it can.
    async fn give_up(&mut self, chain: &ChainClient, end: PartState) {
        self.state = end;
        let _ = chain.fill_ranges(vec![self.offsets()]).await;
    }

    /// Gives up a part that has not been sent.
    pub(super) async fn forgo(&mut self, routes: &Routes) {
        match routes.chain(self.id.offset).filter(|_| self.id.epoch.epoch == routes.layout.epoch) {
            Some(chain) => self.give_up(chain, PartState::Lost).await,
            None => self.state = PartState::Lost,
        }
    }

    /// Its entries by what a fill has found, each with their outcome, or none if they have lost.
    pub(super) fn fates(
        &self,
        stamps: &[(Range<Offset>, Stamp)],
    ) -> Vec<(Range<usize>, Option<Outcome>)> {
        let mut is_own = RangeMap::from([(self.offsets(), None)]);
        for (offsets, stamp) in stamps {
            is_own.insert(offsets.clone(), Some(*stamp == self.stamp()));
        }
        let fate = |(offsets, is_own): (Range<Offset>, Option<bool>)| {
            let [from, to] = [offsets.start, offsets.end].map(|at| at.since(self.id.offset));
            let trimmed = "the offset was trimmed during the append";
            let outcome = match is_own {
                Some(is_own) => is_own.then_some(Outcome::Done(offsets.start)),
                None => Some(Outcome::Unknown(self.id.plus(from), trimmed.into())),
            };
            (self.entries.start + from..self.entries.start + to, outcome)
        };
        is_own.into_iter().map(fate).collect()
    }
}
