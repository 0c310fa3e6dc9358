//! What a unit may answer, given all that it was sent and all that it has answered.
//!
//! A request that was sent and not answered may or may not have taken effect, and a crash leaves
//! it so. Hence each fact has two bounds: what was *sent* limits what may be seen, and what was
//! *known* before a request left limits what its reply may omit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use milonga_protocol::wire::{
    Entry, Epoch, Gaps, Layout, Listing, Marks, Offset, Refusal, Reply, Stamp, StreamId, UnitId,
    UnitOp, WriteMode,
};

/// The rule that a reply broke.
pub(crate) type Verdict = Result<(), &'static str>;

/// Counts requests and replies.
type Time = u64;
const NOW: Time = Time::MAX;

fn require(holds: bool, otherwise: &'static str) -> Verdict {
    holds.then_some(()).ok_or(otherwise)
}

/// A request that has been sent.
pub(crate) struct Call {
    pub(crate) epoch: Epoch,
    pub(crate) op: UnitOp,
    sent: Time,
}

#[derive(Clone)]
pub(crate) struct Model {
    unit: UnitId,
    clock: Time,
    /// The last that the unit acknowledged.
    layout: Option<Arc<Layout>>,
    /// Entries that were sent, and not refused.
    offered: BTreeMap<Offset, Vec<Entry>>,
    /// Entries that were acknowledged, read or listed, and since when.
    held: BTreeMap<Offset, (Entry, Time)>,
    read_as_trimmed: BTreeMap<Offset, Time>,
    /// A repair may bring back what was dropped, so these need not stay trimmed.
    repaired: BTreeSet<Offset>,
    marks_sent: BTreeMap<Option<StreamId>, Offset>,
    marks_known: BTreeMap<Option<StreamId>, Vec<(Offset, Time)>>,
    covers_sent: BTreeSet<Offset>,
    covers_known: BTreeMap<Offset, Time>,
    ended_sent: Epoch,
    ended_known: Vec<(Epoch, Time)>,
    /// A discard may leave the tail anywhere up to where it starts.
    discarded_from: Offset,
    /// Whether the power was cut since the unit's doubt was last ended.
    may_doubt: bool,
}

impl Model {
    pub(crate) fn new(unit: UnitId) -> Self {
        Self {
            unit,
            clock: 0,
            layout: None,
            offered: BTreeMap::new(),
            held: BTreeMap::new(),
            read_as_trimmed: BTreeMap::new(),
            repaired: BTreeSet::new(),
            marks_sent: BTreeMap::new(),
            marks_known: BTreeMap::new(),
            covers_sent: BTreeSet::new(),
            covers_known: BTreeMap::new(),
            ended_sent: Epoch(0),
            ended_known: Vec::new(),
            discarded_from: Offset(0),
            may_doubt: false,
        }
    }

    pub(crate) fn restarted(&mut self) {
        self.may_doubt = true;
    }

    /// A node that is stopping serves no epoch.
    pub(crate) fn stopping(&mut self, epoch: Epoch) {
        self.ended_sent = self.ended_sent.max(epoch);
    }

    pub(crate) fn offered(&self) -> &BTreeMap<Offset, Vec<Entry>> {
        &self.offered
    }

    pub(crate) fn held(&self, offset: Offset) -> Option<&Entry> {
        self.held.get(&offset).map(|(entry, _)| entry)
    }

    pub(crate) fn was_repaired(&self, offset: Offset) -> bool {
        self.repaired.contains(&offset)
    }

    /// The least that the trim mark of a stream, or of the log, can be.
    pub(crate) fn mark(&self, stream: Option<StreamId>) -> Offset {
        self.mark_at(stream, NOW)
    }

    pub(crate) fn sent(&mut self, epoch: Epoch, op: UnitOp) -> Call {
        match &op {
            UnitOp::Write { offset, mode, entry } => {
                self.offered.entry(*offset).or_default().push(entry.clone());
                self.repaired.extend((*mode == WriteMode::Repair).then_some(offset));
            }
            UnitOp::Trim { stream, below } => {
                let mark = self.marks_sent.entry(*stream).or_default();
                *mark = (*mark).max(*below);
            }
            UnitOp::Seal => self.ended_sent = self.ended_sent.max(epoch),
            UnitOp::Install(next) => self.ended_sent = self.ended_sent.max(Epoch(next.epoch.0 - 1)),
            UnitOp::Cover(range) => self.covers_sent.extend(each(range)),
            UnitOp::Discard(ranges) => {
                for range in ranges {
                    self.held.retain(|offset, _| !range.contains(offset));
                    self.read_as_trimmed.retain(|offset, _| !range.contains(offset));
                    self.covers_known.retain(|offset, _| !range.contains(offset));
                    self.discarded_from = self.discarded_from.max(range.start);
                }
            }
            _ => {}
        }
        self.clock += 1;
        Call { epoch, op, sent: self.clock }
    }

    /// Checks a reply, and learns from it.
    pub(crate) fn answered(&mut self, call: &Call, reply: &Reply) -> Verdict {
        self.clock += 1;
        if let Reply::Refused(refusal) = reply {
            return self.refused(call, refusal);
        }
        let ended = self.ended_known.iter().filter(|(_, since)| *since < call.sent);
        let is_sealed = ended.map(|(epoch, _)| *epoch).max() >= Some(call.epoch);
        require(!is_sealed || matches!(call.op, UnitOp::Seal), "a sealed epoch was served")?;
        match (&call.op, reply) {
            (
                UnitOp::Write { offset, .. } | UnitOp::Read { offset, .. } | UnitOp::Verify(offset),
                _,
            ) => self.found(call, *offset, reply),
            (UnitOp::List { range, stream }, Reply::Listing(page)) => {
                self.listed(call, range, *stream, page)
            }
            (UnitOp::Gaps(range), Reply::Gaps(page)) => self.lacks(call, range, page),
            (UnitOp::Marks(None), Reply::Marks(page)) => self.has_marks(call, page),
            (UnitOp::Seal, Reply::Sealed { tail }) => self.sealed(call, *tail),
            (UnitOp::Confirm, Reply::Confirmed) => Ok(()),
            (op, Reply::Done) => self.done(op),
            _ => Err("the reply is of the wrong kind"),
        }
    }

    fn refused(&mut self, call: &Call, refusal: &Refusal) -> Verdict {
        if let UnitOp::Write { offset, entry, .. } = &call.op
            && let Some(offers) = self.offered.get_mut(offset)
            && let Some(index) = offers.iter().position(|offer| offer.stamp == entry.stamp)
        {
            offers.remove(index);
        }
        match (refusal, &call.op) {
            (Refusal::WrongEpoch, _) => {
                require(call.epoch <= self.ended_sent, "an epoch that stands was refused")
            }
            (Refusal::Full, UnitOp::Write { .. }) => Ok(()),
            (Refusal::InDoubt, UnitOp::Read { offset, .. }) => {
                require(self.may_doubt, "the unit is in doubt with no restart")?;
                self.may_lack(call, *offset)
            }
            _ => Err("nothing explains the refusal"),
        }
    }

    fn done(&mut self, op: &UnitOp) -> Verdict {
        match op {
            UnitOp::Trim { stream, below } => {
                self.marks_known.entry(*stream).or_default().push((*below, self.clock));
            }
            UnitOp::Install(layout) => {
                self.ended_known.push((Epoch(layout.epoch.0 - 1), self.clock));
                self.layout = Some(layout.clone());
            }
            UnitOp::Cover(range) => {
                self.covers_known.extend(each(range).map(|it| (it, self.clock)))
            }
            UnitOp::Discard(ranges) => {
                let is_kept = |offset: &Offset| ranges.iter().all(|range| !range.contains(offset));
                self.offered.retain(|offset, _| is_kept(offset));
                self.covers_sent.retain(is_kept);
            }
            UnitOp::EndDoubt { .. } => self.may_doubt = false,
            _ => return Err("the reply is of the wrong kind"),
        }
        Ok(())
    }

    fn found(&mut self, call: &Call, offset: Offset, reply: &Reply) -> Verdict {
        let is_write = matches!(call.op, UnitOp::Write { .. });
        let stamp = match reply {
            Reply::Unwritten if !is_write => return self.may_lack(call, offset),
            Reply::Trimmed => {
                self.read_as_trimmed.entry(offset).or_insert(self.clock);
                return require(self.may_be_trimmed(offset), "a live offset is called trimmed");
            }
            Reply::Held(stamp) if is_write => *stamp,
            Reply::Intact(stamp, _) if matches!(call.op, UnitOp::Verify(_)) => *stamp,
            Reply::Entry(entry) if matches!(call.op, UnitOp::Read { .. }) => entry.stamp,
            _ => return Err("the reply is of the wrong kind"),
        };
        let held = self.learn(offset, stamp)?;
        require(!matches!(reply, Reply::Entry(entry) if *entry != held), "the bytes are wrong")?;
        require(
            !matches!(reply, Reply::Intact(_, sum) if *sum != held.checksum),
            "the sum is wrong",
        )?;
        // A write is told whose the offset is, until the entry is dropped from the drive.
        let is_trimmed = match is_write {
            true => offset < self.mark_at(None, call.sent),
            false => {
                is_below_marks(offset, &held, |stream| self.mark_at(stream, call.sent))
                    || (self.was_trimmed(call, offset) && !self.was_repaired(offset))
            }
        };
        require(!is_trimmed, "a trimmed entry is back")
    }

    /// The unit says that it holds an entry.
    fn learn(&mut self, offset: Offset, stamp: Stamp) -> Result<Entry, &'static str> {
        let mut offers = self.offered.get(&offset).into_iter().flatten();
        let offer = offers.find(|offer| offer.stamp == stamp);
        let offer = offer.ok_or("an entry appears that was not sent, or refused, or discarded")?;
        let (held, _) = self.held.entry(offset).or_insert((offer.clone(), self.clock));
        require(held.stamp == stamp, "an offset has changed").map(|()| held.clone())
    }

    fn may_lack(&self, call: &Call, offset: Offset) -> Verdict {
        let was_held = self.held.get(&offset).is_some_and(|(_, since)| *since < call.sent);
        require(!was_held, "an acknowledged entry is lost")?;
        let was_covered = self.covers_known.get(&offset).is_some_and(|since| *since < call.sent);
        require(!was_covered && !self.was_trimmed(call, offset), "a trimmed offset is unwritten")
    }

    fn was_trimmed(&self, call: &Call, offset: Offset) -> bool {
        offset < self.mark_at(None, call.sent)
            || self.read_as_trimmed.get(&offset).is_some_and(|since| *since < call.sent)
    }

    fn may_be_trimmed(&self, offset: Offset) -> bool {
        // Junk is dropped with the entries around it, once their streams are trimmed.
        let junk_may_go = self.marks_sent.keys().any(Option::is_some);
        let may_go = |entry: &Entry| {
            is_below_marks(offset, entry, |stream| self.mark_sent(stream))
                || (entry.stamp == Stamp::Junk && junk_may_go)
        };
        self.held(offset).map_or_else(
            || {
                offset < self.mark_sent(None)
                    || self.covers_sent.contains(&offset)
                    || self.offered.get(&offset).is_some_and(|offers| offers.iter().any(may_go))
            },
            may_go,
        )
    }

    fn listed(
        &mut self,
        call: &Call,
        range: &Range<Offset>,
        stream: Option<StreamId>,
        page: &Listing,
    ) -> Verdict {
        let listed: Vec<_> = page.entries.iter().map(|(offset, _)| *offset).collect();
        let range = page_range(range, page.end, &listed)?;
        self.is_mark(call, stream, page.trimmed)?;
        let is_wanted = |entry: &Entry| stream.is_none_or(|id| entry.streams().any(|it| it == id));
        for &(offset, stamp) in &page.entries {
            require(is_wanted(&self.learn(offset, stamp)?), "another stream's entry is listed")?;
            require(offset >= self.mark_at(stream, call.sent), "a trimmed entry is listed")?;
        }
        let mut omitted = self.held.range(range).filter(|(offset, (entry, since))| {
            *since < call.sent && is_wanted(entry) && listed.binary_search(offset).is_err()
        });
        // The reader of a stream must be told that it was overtaken.
        let is_excused = |offset: Offset| {
            offset < page.trimmed || (stream.is_none() && self.may_be_trimmed(offset))
        };
        require(omitted.all(|(offset, _)| is_excused(*offset)), "an acknowledged entry is unlisted")
    }

    fn lacks(&self, call: &Call, range: &Range<Offset>, page: &Gaps) -> Verdict {
        each(&page_range(range, page.end, &page.offsets)?).try_for_each(|offset| {
            if page.offsets.binary_search(&offset).is_ok() {
                require(self.owns(offset), "a gap is of another chain")?;
                return self.may_lack(call, offset);
            }
            let may_hold = self.offered.get(&offset).is_some_and(|offers| !offers.is_empty());
            let is_excused = may_hold || !self.owns(offset) || self.may_be_trimmed(offset);
            require(is_excused, "a gap is not reported")
        })
    }

    fn owns(&self, offset: Offset) -> bool {
        let share = self.layout.as_ref().and_then(|layout| layout.share_of(offset));
        share.is_some_and(|share| share.chain.units.contains(&self.unit))
    }

    fn has_marks(&self, call: &Call, page: &Marks) -> Verdict {
        self.is_mark(call, None, page.log)?;
        let marks = BTreeMap::from_iter(page.streams.iter().copied());
        marks.keys().chain(self.marks_sent.keys().flatten()).try_for_each(|stream| {
            let mark = marks.get(stream).map_or(page.log, |mark| page.log.max(*mark));
            self.is_mark(call, Some(*stream), mark)
        })
    }

    fn is_mark(&self, call: &Call, stream: Option<StreamId>, mark: Offset) -> Verdict {
        require(mark >= self.mark_at(stream, call.sent), "an acknowledged trim is lost")?;
        require(mark <= self.mark_sent(stream), "a trim appears that was not sent")
    }

    fn mark_at(&self, stream: Option<StreamId>, time: Time) -> Offset {
        let marks = [None, stream].into_iter().filter_map(|key| self.marks_known.get(&key));
        let known = marks.flatten().filter(|(_, since)| *since < time);
        known.map(|(mark, _)| *mark).max().unwrap_or_default()
    }

    fn mark_sent(&self, stream: Option<StreamId>) -> Offset {
        let marks = [None, stream].into_iter().filter_map(|key| self.marks_sent.get(&key));
        marks.copied().max().unwrap_or_default()
    }

    fn sealed(&mut self, call: &Call, tail: Offset) -> Verdict {
        let marks = self.marks_known.values().flatten().map(|(mark, _)| *mark);
        let least = self.held.keys().map(|offset| offset.next()).chain(marks).max();
        require(tail >= least.unwrap_or_default(), "the tail is below what was acknowledged")?;
        let offers = self.offered.iter().filter(|(_, offers)| !offers.is_empty());
        let sent = offers.map(|(offset, _)| offset).chain(&self.covers_sent).map(|it| it.next());
        let most = sent.chain(self.marks_sent.values().copied()).max().unwrap_or_default();
        require(tail <= most.max(self.discarded_from), "the tail is above all that was sent")?;
        // That is the promise of a seal: none of these will ever land.
        self.offered.split_off(&tail);
        self.ended_known.push((call.epoch, self.clock));
        Ok(())
    }
}

/// Whether the log, or else every stream of an entry, is trimmed past it.
fn is_below_marks(
    offset: Offset,
    entry: &Entry,
    mark: impl Fn(Option<StreamId>) -> Offset,
) -> bool {
    offset < mark(None) || (entry.linked && entry.streams().all(|id| offset < mark(Some(id))))
}

/// The part of `range` that a page speaks for.
fn page_range(
    range: &Range<Offset>,
    end: Offset,
    offsets: &[Offset],
) -> Result<Range<Offset>, &'static str> {
    require(end <= range.end && (end > range.start || range.is_empty()), "a page ends wrongly")?;
    let part = range.start..end;
    require(offsets.is_sorted_by(|a, b| a < b), "a page is out of order")?;
    require(offsets.iter().all(|it| part.contains(it)), "a page has what was not asked for")?;
    Ok(part)
}

fn each(range: &Range<Offset>) -> impl Iterator<Item = Offset> + use<> {
    (range.start.0..range.end.0).map(Offset)
}
