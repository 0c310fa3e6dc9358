//! What a unit may answer, given all that it was sent and all that it has answered.
//!
//! A request that was sent and not answered may or may not have taken effect, and a crash leaves
//! it so. Hence each fact has two bounds: what was *sent* limits what may be seen, and what was
//! *known* before a request left limits what its reply may omit.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use milonga_protocol::wire::{
    Batch, Entry, Epoch, Gaps, Layout, Listing, Marks, Offset, Page, PartHeader, Refusal, Reply,
    Scan, Sealed, Stamp, StreamId, Timestamp, UnitId, UnitOp, Write, WriteMode,
};
use milonga_sim::Rig;

use crate::fixture::{UNIT, each, fill, is_on, part, read, run, write};

/// The rule that a reply broke.
pub(crate) type Verdict = Result<(), &'static str>;

type Learnt = Result<Arc<Entry>, &'static str>;

/// A page is divided among the shards, and each keeps most of its share for bodies. So an entry is
/// sure to fit only in a page with this many times its bytes and [`TABLE_ROOM`].
const MAX_SHARDS: usize = 4;
const TABLE_ROOM: usize = 1024;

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
    /// Whether it has had [`Reply::Taken`].
    pub(crate) is_taken: bool,
    sent: Time,
}

/// An entry of a write that was sent.
#[derive(Clone)]
pub(crate) struct Offer {
    entry: Arc<Entry>,
    header: PartHeader,
    /// The offsets of the write, less those that a discard has named since.
    batch: Arc<[Offset]>,
    /// Whether the write proposes data.
    is_proposal: bool,
    sent: Time,
}

#[derive(Clone)]
pub(crate) struct Model {
    unit: UnitId,
    clock: Time,
    /// The last that the unit acknowledged.
    layout: Option<Arc<Layout>>,
    /// Entries that were sent, and not refused.
    offered: BTreeMap<Offset, Vec<Offer>>,
    /// Entries that were acknowledged, read or listed, and since when.
    held: BTreeMap<Offset, (Arc<Entry>, Time)>,
    /// Offsets that are known not to be unwritten, and since when.
    written: BTreeMap<Offset, Time>,
    /// The ranges that backpointers have called clear.
    clear_sent: Vec<(StreamId, Range<Offset>)>,
    latest_sent: Timestamp,
    latest_known: Timestamp,
    read_as_trimmed: BTreeMap<Offset, Time>,
    /// A copy may bring back what was dropped, so these need not stay trimmed.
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
            written: BTreeMap::new(),
            clear_sent: Vec::new(),
            latest_sent: Timestamp(0),
            latest_known: Timestamp(0),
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

    pub(crate) fn offered(&self) -> &BTreeMap<Offset, Vec<Offer>> {
        &self.offered
    }

    pub(crate) fn held(&self, offset: Offset) -> Option<&Entry> {
        self.held.get(&offset).map(|(entry, _)| &**entry)
    }

    pub(crate) fn was_repaired(&self, offset: Offset) -> bool {
        self.repaired.contains(&offset)
    }

    /// The least that the trim mark of a stream, or of the log, can be.
    pub(crate) fn mark(&self, stream: Option<StreamId>) -> Offset {
        self.mark_at(stream, NOW)
    }

    pub(crate) fn sent(&mut self, epoch: Epoch, op: UnitOp) -> Call {
        self.clock += 1;
        match &op {
            UnitOp::Write(write) => self.offer(write),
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
                    self.written.retain(|offset, _| !range.contains(offset));
                    for Offer { batch, .. } in self.offered.values_mut().flatten() {
                        *batch = batch.iter().copied().filter(|it| !range.contains(it)).collect();
                    }
                    self.read_as_trimmed.retain(|offset, _| !range.contains(offset));
                    self.covers_known.retain(|offset, _| !range.contains(offset));
                    self.discarded_from = self.discarded_from.max(range.start);
                }
            }
            _ => {}
        }
        Call { epoch, op, is_taken: false, sent: self.clock }
    }

    fn offer(&mut self, write: &Write) {
        let batch: Arc<[_]> = offsets_of(&write.batch).collect();
        let (is_proposal, sent) = (proposes_data(write), self.clock);
        for ((offset, entry), header) in write.batch.entries().zip(headers_of(&write.batch)) {
            self.latest_sent = self.latest_sent.max(entry.form.time().unwrap_or_default());
            let offer =
                Offer { entry: entry.into(), header, batch: batch.clone(), is_proposal, sent };
            self.offered.entry(offset).or_default().push(offer);
        }
        if matches!(write.mode, WriteMode::Copy | WriteMode::Repair) {
            self.repaired.extend(batch.iter());
        }
        for &(stream, from) in &write.backpointers {
            let first = write.batch.stretches().find(|it| it.stream_ids().any(|id| id == stream));
            self.clear_sent.extend(first.map(|it| (stream, from..it.first)));
        }
    }

    /// None of a write's entries can ever appear, unless another write has them too.
    fn withdraw(&mut self, call: &Call, write: &Write) {
        for offset in offsets_of(&write.batch) {
            self.offered.entry(offset).and_modify(|it| it.retain(|offer| offer.sent != call.sent));
        }
    }

    /// Checks a reply, and learns from it.
    pub(crate) fn answered(&mut self, call: &Call, reply: &Reply) -> Verdict {
        self.clock += 1;
        if let (true, UnitOp::Write(write)) = (call.is_taken, &call.op) {
            let is_held = Some(reply) == write.batch.stamp().map(Reply::Held).as_ref();
            require(is_held, "a write was taken, and is not held")?;
        }
        if let Reply::Refused(refusal) = reply {
            return self.refused(call, refusal);
        }
        let ended = self.ended_known.iter().filter(|(_, since)| *since < call.sent);
        let is_sealed = ended.map(|(epoch, _)| *epoch).max() >= Some(call.epoch);
        require(!is_sealed || matches!(call.op, UnitOp::Seal), "a sealed epoch was served")?;
        match (&call.op, reply) {
            (UnitOp::Write(write), _) => self.wrote(call, write, reply),
            (UnitOp::Read { offset, .. } | UnitOp::Verify(offset), _) => {
                self.found(call, *offset, reply)
            }
            (UnitOp::Scan(scan), Reply::Page(page)) => self.scanned(call, scan, page),
            (UnitOp::List { range, stream }, Reply::Listing(page)) => {
                self.listed(call, range, *stream, page)
            }
            (UnitOp::Gaps(range), Reply::Gaps(page)) => self.lacks(call, range, page),
            (UnitOp::Marks(None), Reply::Marks(page)) => self.has_marks(call, page),
            (UnitOp::Seal, Reply::Sealed(sealed)) => self.sealed(call, *sealed),
            (UnitOp::Confirm, Reply::Confirmed) => Ok(()),
            (op, Reply::Done) => self.done(op),
            _ => Err("the reply is of the wrong kind"),
        }
    }

    fn refused(&mut self, call: &Call, refusal: &Refusal) -> Verdict {
        if let UnitOp::Write(write) = &call.op {
            self.withdraw(call, write);
        }
        match (refusal, &call.op) {
            (Refusal::WrongEpoch, _) => {
                require(call.epoch <= self.ended_sent, "an epoch that stands was refused")
            }
            (Refusal::Full, UnitOp::Write(_)) => Ok(()),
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

    fn wrote(&mut self, call: &Call, write: &Write, reply: &Reply) -> Verdict {
        let offsets = Vec::from_iter(offsets_of(&write.batch));
        let own = write.batch.stamp().expect("a write has entries");
        // A write is told whose an offset is, until the entry is dropped from the drive.
        let mark = self.mark_at(None, call.sent);
        match *reply {
            Reply::Held(stamp) if stamp == own => {
                require(offsets[0] >= mark, "a trimmed entry is back")?;
                offsets.iter().try_for_each(|offset| self.learn(*offset, own).map(drop))
            }
            Reply::Held(stamp) => {
                if proposes_data(write) {
                    self.withdraw(call, write);
                } else {
                    offsets.iter().for_each(|offset| self.is_written(*offset));
                }
                let may_have = |at: &Offset| *at >= mark && self.may_have(*at, stamp);
                match Vec::from_iter(offsets.into_iter().filter(may_have))[..] {
                    [] => Err("a write has lost to an entry that is not there"),
                    [offset] => self.learn(offset, stamp).map(drop),
                    _ => Ok(()),
                }
            }
            Reply::Trimmed => {
                let (dead, live): (Vec<_>, _) =
                    offsets.iter().partition(|it| self.may_be_trimmed(**it));
                require(!dead.is_empty(), "a live offset is called trimmed")?;
                if let [offset] = dead[..] {
                    self.read_as_trimmed.entry(offset).or_insert(self.clock);
                }
                if proposes_data(write) {
                    self.withdraw(call, write);
                    return Ok(());
                }
                live.into_iter().try_for_each(|offset| self.learn(offset, own).map(drop))
            }
            _ => Err("the reply is of the wrong kind"),
        }
    }

    fn found(&mut self, call: &Call, offset: Offset, reply: &Reply) -> Verdict {
        match (&call.op, reply) {
            (_, Reply::Unwritten) => self.may_lack(call, offset),
            (_, Reply::Trimmed) => {
                self.read_as_trimmed.entry(offset).or_insert(self.clock);
                require(self.may_be_trimmed(offset), "a live offset is called trimmed")
            }
            (UnitOp::Verify(_), Reply::Intact(stamp, sum)) => {
                require(self.learn_live(call, offset, *stamp)?.checksum == *sum, "the sum is wrong")
            }
            (UnitOp::Read { .. }, Reply::Entry(entry)) => require(
                *self.learn_live(call, offset, entry.stamp)? == *entry,
                "the bytes are wrong",
            ),
            _ => Err("the reply is of the wrong kind"),
        }
    }

    /// The unit gives out an entry.
    fn learn_live(&mut self, call: &Call, offset: Offset, stamp: Stamp) -> Learnt {
        let held = self.learn(offset, stamp)?;
        let is_trimmed = is_below_marks(offset, &held, |stream| self.mark_at(stream, call.sent))
            || (self.was_trimmed(call, offset) && !self.was_repaired(offset));
        require(!is_trimmed, "a trimmed entry is back").map(|()| held)
    }

    /// The unit says that it holds an entry. Some write stored that, and with it all the rest.
    fn learn(&mut self, offset: Offset, stamp: Stamp) -> Learnt {
        if let Some((held, _)) = self.held.get(&offset) {
            return require(held.stamp == stamp, "an offset has changed").map(|()| held.clone());
        }
        let offers = self.offers(offset).filter(|offer| offer.entry.stamp == stamp);
        let offers = Vec::from_iter(offers.cloned());
        let offer = offers.first();
        let offer = offer.ok_or("an entry appears that was not sent, or refused, or discarded")?;
        self.held.insert(offset, (offer.entry.clone(), self.clock));
        self.is_written(offset);
        self.latest_known = self.latest_known.max(offer.entry.form.time().unwrap_or_default());
        for &other in offer.batch.iter().filter(|at| offers.iter().all(|it| it.batch.contains(at)))
        {
            self.is_written(other);
            if offers.iter().all(|offer| offer.is_proposal) && !self.may_be_trimmed(other) {
                self.learn(other, stamp).map_err(|_| "a proposal was taken in part")?;
            }
        }
        Ok(offer.entry.clone())
    }

    fn is_written(&mut self, offset: Offset) {
        self.written.entry(offset).or_insert(self.clock);
    }

    fn offers(&self, offset: Offset) -> impl Iterator<Item = &Offer> {
        self.offered.get(&offset).into_iter().flatten()
    }

    /// Whether the entry at an offset may be one that passes a test.
    fn may_hold(&self, offset: Offset, test: impl Fn(&Entry) -> bool) -> bool {
        self.held(offset).map_or_else(|| self.offers(offset).any(|it| test(&it.entry)), &test)
    }

    fn may_have(&self, offset: Offset, stamp: Stamp) -> bool {
        self.may_hold(offset, |entry| entry.stamp == stamp)
    }

    fn may_lack(&self, call: &Call, offset: Offset) -> Verdict {
        let was_written = self.written.get(&offset).is_some_and(|since| *since < call.sent);
        require(!was_written, "an acknowledged entry is lost, or a write is there in part")?;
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
        offset < self.mark_sent(None)
            || self.may_hold(offset, may_go)
            || (self.held(offset).is_none() && self.covers_sent.contains(&offset))
    }

    fn scanned(&mut self, call: &Call, scan: &Scan, page: &Page) -> Verdict {
        require(page.batch.is_well_formed(), "a page is malformed")?;
        let given = Vec::from_iter(offsets_of(&page.batch));
        let [gaps, omitted] =
            [&page.gaps, &page.omitted].map(|it| Vec::from_iter(it.iter().flat_map(each)));
        let range = page_range(&scan.range, page.end, &given)?;
        [&gaps, &omitted]
            .iter()
            .try_for_each(|it| page_range(&scan.range, page.end, it).map(drop))?;
        self.is_mark(call, scan.stream, page.trimmed)?;
        require(self.may_doubt || page.unsure_below == Offset(0), "it is unsure with no restart")?;
        let size = page.batch.table.len() + page.batch.body.len();
        require(size <= scan.bytes as usize, "a page is too large")?;

        for ((offset, entry), header) in page.batch.entries().zip(headers_of(&page.batch)) {
            // Other requests can have a zone used again under a scan, whose reader then sees so.
            let is_overtaken = self.clock > call.sent + 1 && entry.verify(offset).is_err();
            let held = self.learn_live(call, offset, entry.stamp)?;
            require(*held == entry || is_overtaken, "the bytes are wrong")?;
            require(
                self.offers(offset).any(|it| it.header == header),
                "a part's bounds are wrong",
            )?;
            require(is_on(&entry, scan.stream), "another stream's entry is given")?;
            require(offset >= self.mark_at(scan.stream, call.sent), "a trimmed entry is given")?;
        }
        for offset in each(&range) {
            let is_wanted = |entry: &Entry| is_on(entry, scan.stream);
            match [&given, &gaps, &omitted].map(|list| list.binary_search(&offset).is_ok()) {
                [true, false, false] => {}
                [false, true, false] => self.is_gap(call, offset)?,
                [false, false, true] => {
                    let is_large = |it: &Entry| {
                        MAX_SHARDS * (it.body.len() + TABLE_ROOM) > scan.bytes as usize
                    };
                    let is_excused = self.may_hold(offset, |it| is_wanted(it) && is_large(it));
                    require(is_excused, "an entry is omitted for no reason")?;
                }
                [false, false, false] => {
                    // The reader of a stream must be told that it was overtaken.
                    let is_excused = offset < page.trimmed
                        || !self.owns(offset)
                        || self.may_hold(offset, |it| scan.bytes == 0 || !is_wanted(it))
                        || (self.may_be_trimmed(offset)
                            && (scan.stream.is_none() || self.held(offset).is_none()));
                    require(is_excused, "a page passes over an entry or a gap")?;
                }
                _ => return Err("a page says two things of one offset"),
            }
        }
        let was_sent = |offset: Offset| {
            self.clear_sent.iter().any(|it| Some(it.0) == scan.stream && it.1.contains(&offset))
        };
        require(page.clear.iter().flat_map(each).all(was_sent), "no backpointer calls that clear")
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
        let is_wanted = |entry: &Entry| is_on(entry, stream);
        for &(offset, stamp) in &page.entries {
            require(is_wanted(&*self.learn(offset, stamp)?), "another stream's entry is listed")?;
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
        let gaps = Vec::from_iter(page.offsets());
        each(&page_range(range, page.end, &gaps)?).try_for_each(|offset| {
            if gaps.binary_search(&offset).is_ok() {
                return self.is_gap(call, offset);
            }
            let may_hold = self.may_hold(offset, |_| true);
            let is_excused = may_hold || !self.owns(offset) || self.may_be_trimmed(offset);
            require(is_excused, "a gap is not reported")
        })
    }

    fn is_gap(&self, call: &Call, offset: Offset) -> Verdict {
        require(self.owns(offset), "a gap is of another chain")?;
        self.may_lack(call, offset)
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

    fn sealed(&mut self, call: &Call, Sealed { tail, latest, clock }: Sealed) -> Verdict {
        require(latest >= self.latest_known, "an entry is later than the seal says")?;
        require(latest <= self.latest_sent, "the seal has a time that was not sent")?;
        require(clock == Rig::WALL_CLOCK, "the seal's clock is not the machine's")?;
        let marks = self.marks_known.values().flatten().map(|(mark, _)| *mark);
        let least = self.written.keys().map(|offset| offset.next()).chain(marks).max();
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
    let none = entry.streams.is_empty().then_some(StreamId::NONE);
    entry.streams().chain(none).all(|id| offset < mark(Some(id)))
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

fn proposes_data(write: &Write) -> bool {
    write.mode == WriteMode::Propose && write.batch.stamp() != Some(Stamp::Junk)
}

fn offsets_of(batch: &Batch) -> impl Iterator<Item = Offset> {
    batch.stretches().flat_map(|stretch| each(&stretch.offsets()))
}

/// One for each entry.
fn headers_of(batch: &Batch) -> impl Iterator<Item = PartHeader> {
    batch.stretches().flat_map(|stretch| iter::repeat_n(stretch.header, stretch.count()))
}

#[test]
fn the_model_objects_to_a_write_that_is_there_in_part() {
    let entries = run(Offset(0), Epoch(1), &[(10, &[][..]); 2]);
    for (mode, second, is_allowed) in [
        (WriteMode::Relay, Reply::Entry(entries[1].1.clone()), true),
        (WriteMode::Relay, Reply::Unwritten, false),
        (WriteMode::Relay, Reply::Entry(Entry::junk(Offset(1))), true),
        (WriteMode::Propose, Reply::Entry(Entry::junk(Offset(1))), false),
    ] {
        // Neither write is answered, as after a power cut.
        let mut model = Model::new(UNIT);
        model.sent(Epoch(1), fill(Offset(1)));
        model.sent(Epoch(1), write(mode, part(&entries)));
        let call = model.sent(Epoch(1), read(Offset(0)));
        assert_eq!(model.answered(&call, &Reply::Entry(entries[0].1.clone())), Ok(()));
        let call = model.sent(Epoch(1), read(Offset(1)));
        assert_eq!(model.answered(&call, &second).is_ok(), is_allowed, "{mode:?}, {second:?}");
    }
}
