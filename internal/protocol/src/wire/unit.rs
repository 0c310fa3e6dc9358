//! The contract of a unit: what each [`UnitOp`] promises, whatever befalls the drive.
//!
//! A unit is one drive, and a write-once address space. It serves one epoch at a time, that of the
//! last layout installed in it, and talks to no other unit: chains are their callers' work.
//!
//! # What always holds
//!
//! 1. **Durable, then acknowledged.** A [`UnitAck`] is sent only once its change would survive a
//!    power cut. No entry is read or listed before then. A [`UnitAnswer`] acknowledges nothing,
//!    and neither does ["taken"](Write::says_taken).
//! 2. **Written once.** An offset goes from unwritten to one entry, of data or junk, and from
//!    either to trimmed. Only a [discard](UnitOp::Discard) makes it unwritten again, and only a
//!    [repair](WriteMode::Repair) stores it again.
//! 3. **Lost is never unwritten.** An offset that the unit held, or may have held, is refused as
//!    [`Corrupt`] or [`InDoubt`] if its entry cannot be given. Only the controller's word, in an
//!    [`EndDoubt`](UnitOp::EndDoubt), makes unwritten what the unit may have held.
//! 4. **Safe to repeat.** A repeat of a change is acknowledged as the first was, while its epoch
//!    stands. So a caller that has lost a reply asks again.
//! 5. **No order but that of replies.** Requests in flight together take effect in any order. The
//!    first write of an offset to be taken wins, and other writes and reads of it wait for that.
//!
//! A refused change was not made, with two exceptions. After [`OutOfService`] it may be on the
//! drive. And a unit has shards, each with some of the offsets: an operation on all of them, such
//! as a trim or a seal, is acknowledged once every shard has it, and may be done on some if it is
//! refused or cut short.
//!
//! # Under a seal
//!
//! A shard refuses an epoch, and all before it, from the moment that a [seal](UnitOp::Seal) of it
//! or the [install](UnitOp::Install) of a later one arrives. Every other operation then gets
//! [`WrongEpoch`], and so do the reads that were waiting. The writes, trims, discards and
//! covers that it had already taken are made durable or refused before the seal is acknowledged, so
//! the seal's tail is above all that the epoch can ever have stored here. A seal survives a restart,
//! and needs no layout of its epoch.
//!
//! A unit that is stopping also answers [`WrongEpoch`], though it has promised nothing.
//!
//! # Under a trim
//!
//! The log and each stream have a trim mark, which only rises. An entry is dead below the log's
//! mark, or below the marks of all its streams. One that is on none goes by the mark of
//! [`StreamId::NONE`], which no write, scan or listing may name. Junk may go with the stream entries
//! around it.
//!
//! | The offset is | A read gives | A write gives |
//! |---|---|---|
//! | below the log's mark, written or not | trimmed | trimmed |
//! | dead by its streams, and still stored | trimmed | the stamp of the dead entry |
//! | dead by its streams, and freed; or [covered](UnitOp::Cover) | trimmed | trimmed, but a copy is stored |
//!
//! A [`Page`] starts at the mark and names it, so its reader learns that it was overtaken.
//!
//! # After a crash, or any restart
//!
//! The unit keeps all that it acknowledged. A change that it had not acknowledged is there whole
//! or not at all. But a damaged last write looks like one that never landed, and nothing on a drive
//! can show that it is not an older copy of itself. So a unit that has been in a cluster starts
//! [in doubt](super::Doubt), however it stopped.
//!
//! # In doubt
//!
//! The unit gives out what it holds. It leaves doubt in three steps: a seal, the install of a
//! layout whose base counted that seal, and an [`EndDoubt`](UnitOp::EndDoubt) once its chains
//! have given it what it lacks.
//!
//! | Operation | Until that install | Then, until its doubt is ended |
//! |---|---|---|
//! | Read or verify an offset that it lacks; list a range with one | [`InDoubt`] | [`InDoubt`] below the base |
//! | Scan | Its gaps are [unsure](Page::unsure_below) | The same, below the base |
//! | Propose | [`InDoubt`] | [`InDoubt`] for an offset that it lacks below the base |
//! | Any other write; confirm, trim, cover, end of doubt | [`InDoubt`], since it may lack a seal | as usual |
//! | Install a later layout | [`InDoubt`], unless it has acknowledged the seal of the epoch before since it started, or the layout evicts it | as usual |
//! | Usage, measure | [`InDoubt`] | [`InDoubt`] |
//! | The rest | as usual | as usual |
//!
//! # With damage
//!
//! A live entry that fails its checksum, or that the drive cannot read, is [`Corrupt`] until a
//! repair replaces it. If the unit knows that it has lost entries and not which, then each offset
//! that could be one is [`Corrupt`] to a read, a listing and a proposal. Other writes there are
//! taken, because the head has already decided what the offset holds. A scan omits such offsets, or
//! gives them as unsure gaps.
//!
//! After a write to the drive fails, nothing is retried: the whole unit is [`OutOfService`].
//!
//! # On a full drive
//!
//! A shard keeps a reserve for finishing what its chains have begun. When only that is left, or its
//! journal is nearly full:
//!
//! | Operation | Result |
//! |---|---|
//! | Propose or relay data; copy to a chain that the unit is joining | [`Full`] |
//! | Write junk; complete; any other copy | It uses the reserve, and gets [`Full`] if that is gone. |
//! | The rest, seals and trims included | As usual. Trimming brings writes back. |
//!
//! # At the limit on streams
//!
//! A shard knows only so many streams: as many as the layout's [smallest drive](super::PartLimits)
//! could mirror. One that reaches that limit *forgets* the streams with the lowest marks among those
//! whose entries there are all dead, with their names. Their entries stay dead. It never forgets
//! [`StreamId::NONE`], or the [streams of objects](super::object_streams).
//!
//! | A request that names one more stream | Once nothing can be forgotten |
//! |---|---|
//! | A proposal | It gets [`StreamLimit`] at the limit. Objects' streams have a quarter more. |
//! | Any other write | The same at twice its own drive's limit, so that what a head has taken can be finished. |
//! | A trim | At twice that limit the mark is forgotten at once. One that may not be gets [`StreamLimit`]. |
//!
//! What is left of those marks is the highest. A [`Page`] gives it as [`forgotten`](Page::forgotten),
//! unless the shard has known the stream since before. That is no mark, since the stream may have
//! live entries below it, here or on other units. It only says that the unit cannot rule one out.
//! Trims go to every shard, so any one that can rule it out speaks for them all. That fails for a
//! trim which reached only some units, if they forget it before it is repeated. A proposal that is
//! below there gets "trimmed", and leaves its offsets to be filled.
//!
//! # Counts and names
//!
//! A unit counts the entries of the chains that it is the last unit of, so a sum over units has each
//! entry once. An entry counts for each of its streams that has not dropped it, and junk for none.
//! A count reflects all that was acknowledged before it was asked for, and reads only indexes.
//!
//! A shard stores the name of a stream that it knows, and drops it with the stream. Names take at
//! most a quarter of its journal, and are all dropped before that would be crowded. It keeps in
//! memory the last 16,384 names of streams that it does not know, and stores one if its stream comes.
//!
//! [`Corrupt`]: Refusal::Corrupt
//! [`Full`]: Refusal::Full
//! [`InDoubt`]: Refusal::InDoubt
//! [`OutOfService`]: Refusal::OutOfService
//! [`StreamLimit`]: Refusal::StreamLimit
//! [`WrongEpoch`]: Refusal::WrongEpoch

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::wire::{
    Audit, Batch, Entry, Layout, Measured, Offset, Page, Piece, Refusal, Scan, ScrubNote, Stamp,
    StreamId, StreamRange, Timestamp, UsagePage, Wait,
};

/// What a unit can be asked. Any of these can be [refused](UnitAnswer::Refused).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum UnitOp {
    /// Stores the entries whose offsets have none, all or none of them. A proposal of data stores
    /// none if any offset is trimmed or has another stamp.
    ///
    /// It gives [`UnitAck::Held`] with the first stamp that is not the batch's, if an offset has
    /// one. Otherwise it gives "trimmed" if an offset is, and otherwise the batch's own stamp.
    Write(Write),
    /// The first page of the entries in a range. Gives [`UnitAnswer::Page`].
    Scan(Scan),
    /// Gives the entry, which has passed its checksum, in [`Reply::Entry`](super::Reply::Entry); or
    /// [`UnitAnswer::Unwritten`] or [`UnitAnswer::Trimmed`].
    Read {
        /// Where.
        offset: Offset,
        /// How long to wait while it is unwritten.
        wait: Wait,
    },
    /// A read that does not wait, and gives [`UnitAnswer::Intact`] in place of the entry.
    Verify(Offset),
    /// Gives [`UnitAnswer::Confirmed`] if the epoch stands.
    Confirm,
    /// The first page of the offsets held in a range. Gives [`UnitAnswer::Listing`].
    List {
        /// Where to look.
        range: Range<Offset>,
        /// Only the entries on this stream.
        stream: Option<StreamId>,
    },
    /// The first page of the offsets of the unit's chains in a range that it has never durably
    /// held, and that are not below the log's trim mark. Gives [`UnitAnswer::Gaps`].
    Gaps(Range<Offset>),
    /// Raises a trim mark. Gives [`UnitAck::Done`].
    Trim {
        /// The stream, or none for the whole log.
        stream: Option<StreamId>,
        /// The first offset to keep.
        below: Offset,
    },
    /// The first page of the trim marks of streams after this one. Gives [`UnitAnswer::Marks`].
    Marks(Option<StreamId>),
    /// Ends the request's epoch and all before it, unless the unit has a later layout. Gives
    /// [`UnitAck::Sealed`].
    Seal,
    /// Seals the epochs before this layout's, trims the log to the layout's start, and serves it.
    /// One of a sealed epoch, or of another origin, is refused. Gives [`UnitAck::Done`].
    Install(Arc<Layout>),
    /// Ends the unit's doubt: it has been given what its chains hold. Gives [`UnitAck::Done`].
    EndDoubt {
        /// Whether a unit without damage was asked about every gap. If not, what the unit knows
        /// that it lost stays corrupt.
        complete: bool,
    },
    /// Makes these ranges unwritten again: on an evicted unit, below the base on one that has no
    /// chain there, or during a restore. Gives [`UnitAck::Done`].
    Discard(Vec<Range<Offset>>),
    /// Counts whatever the unit lacks in this range, which is below the base, as trimmed, as its
    /// source does. Gives [`UnitAck::Done`].
    Cover(Range<Offset>),
    /// Checks a piece of the drive, and begins to repair it if it is damaged. Gives
    /// [`UnitAnswer::Audit`].
    Audit(Piece),
    /// Changes what the unit keeps for the scrub. Gives [`UnitAck::Done`]. That state has one copy
    /// and is written in place, so a crash during a later note may empty it.
    Note(ScrubNote),
    /// Says that the log is short of space, so that for a few seconds the unit frees all that it
    /// can, however much it has left itself. Gives [`UnitAnswer::Confirmed`].
    Compact,
    /// The first page of the streams that have entries to count. Gives [`UnitAnswer::Usage`] or
    /// [`UnitAnswer::Counting`].
    Usage(StreamRange),
    /// Counts a stream's entries from the start of a range, as far as a few indexes go. Gives
    /// [`UnitAnswer::Measured`].
    Measure {
        /// The stream, which may be [`StreamId::NONE`].
        stream: StreamId,
        /// Where to look.
        range: Range<Offset>,
    },
    /// Tells the names of streams, within the [limits](super::limits::MAX_NAMES). Gives
    /// [`UnitAck::Done`], or [`UnitAnswer::Confirmed`] if a shard had none to store.
    Name(Vec<String>),
    /// The first page of the names that it has stored. Gives [`UnitAnswer::Names`].
    Names(StreamRange),
    /// Says that any stream may have had a mark up to here which the unit was never given, since
    /// its source had [forgotten](Marks::forgotten) it. Gives [`UnitAck::Done`].
    MarksMissed(Offset),
}

impl UnitOp {
    /// The write of one entry.
    pub fn write(offset: Offset, mode: WriteMode, entry: &Entry) -> Self {
        Self::Write(Write::new(mode, Batch::of(offset, entry)))
    }
}

/// See [`UnitOp::Write`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    /// The writer's standing.
    pub mode: WriteMode,
    /// Entries with one stamp, of one of the unit's chains, within its
    /// [limits](super::PartLimits). Those of a proposal are consecutive.
    pub batch: Batch,
    /// Some streams of the batch, each with the offset from which it was granted none before its
    /// first entry here. The unit passes these on to readers for a while, and does not store them.
    pub backpointers: Vec<(StreamId, Offset)>,
    /// Whether to answer [`Reply::Taken`](super::Reply::Taken) too, when the entries go to the
    /// drive. The unit then holds them all, or else fails or is in doubt.
    pub says_taken: bool,
    /// The rest of the batch's body, so that a writer need not copy large payloads together. A
    /// write that has arrived has none.
    #[serde(skip)]
    pub more_body: Option<Arc<[Bytes]>>,
}

impl Write {
    /// One that is answered once.
    pub fn new(mode: WriteMode, batch: Batch) -> Self {
        Self { mode, batch, backpointers: Vec::new(), says_taken: false, more_body: None }
    }

    /// The same write, as it would arrive.
    #[must_use]
    pub fn joined(&self) -> Self {
        let mut write = self.clone();
        if let Some(more) = write.more_body.take() {
            let pieces =
                Vec::from_iter([&self.batch.body].into_iter().chain(&*more).map(|it| &it[..]));
            write.batch.body = pieces.concat().into();
        }
        write
    }
}

/// On whose word entries are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteMode {
    /// At the head, which settles races: junk, or data with a token of the current epoch.
    Propose,
    /// Further down, by their writer: what the unit before has taken.
    Relay,
    /// Further down, by a fill: what the head holds.
    Complete,
    /// Good copies from another unit, to store even where the unit has dropped its own.
    Copy,
    /// A copy of one entry, that also replaces a damaged one.
    Repair,
}

/// A unit's word that a change is durable. It travels as the [`Reply`](super::Reply) of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitAck {
    /// See [`UnitOp::Write`].
    Held(Stamp),
    /// Some offsets of a write are dead, and it has stored its entries at the rest.
    Trimmed,
    /// The epoch is sealed, and no write of it is in flight.
    Sealed(Sealed),
    /// Any other change is made.
    Done,
}

/// Where and when a unit's epoch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    /// One past the highest offset written, filled or trimmed.
    pub tail: Offset,
    /// No entry that it has stored is later.
    pub latest: Timestamp,
    /// Its machine's wall clock.
    pub clock: Timestamp,
}

/// A unit's other replies, but for an entry. Each travels as the [`Reply`](super::Reply) of its
/// name.
#[derive(Clone, Debug, PartialEq)]
pub enum UnitAnswer {
    /// It did not do as it was asked.
    Refused(Refusal),
    /// The offset holds nothing yet. A write of it may be on its way.
    Unwritten,
    /// The offset is dead, and no append or fill can have it.
    Trimmed,
    /// The stamp and the checksum of an entry that was read and found intact.
    Intact(Stamp, u32),
    /// No seal of the epoch had been acknowledged when the request was sent.
    Confirmed,
    /// A page of entries.
    Page(Box<Page>),
    /// A page of offsets.
    Listing(Listing),
    /// A page of gaps.
    Gaps(Gaps),
    /// A page of trim marks.
    Marks(Marks),
    /// What an audit found.
    Audit(Audit),
    /// A page of streams, with their entries.
    Usage(UsagePage),
    /// It is still reading the indexes that it needs, as after a restart. It goes on with that.
    Counting,
    /// A stream's entries in a range.
    Measured(Measured),
    /// In rising order. A page with fewer than [`MAX_NAMES`](super::limits::MAX_NAMES) is the last.
    Names(Vec<(StreamId, String)>),
}

impl From<Refusal> for UnitAnswer {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A page of the entries that a unit holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// In rising order.
    pub entries: Vec<(Offset, Stamp)>,
    /// The page is complete below this offset.
    pub end: Offset,
    /// The trim mark of the log or of the stream, whichever is higher.
    pub trimmed: Offset,
    /// See [`Page::forgotten`].
    pub forgotten: Offset,
}

/// A page of the offsets that a unit lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gaps {
    /// In rising order.
    pub ranges: Vec<Range<Offset>>,
    /// The page is complete below this offset.
    pub end: Offset,
}

impl Gaps {
    /// Each offset, in rising order.
    pub fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.ranges.iter().flat_map(|gap| gap.start.0..gap.end.0).map(Offset)
    }
}

/// A page of a unit's trim marks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// The mark of the whole log.
    pub log: Offset,
    /// The highest mark of a stream that it has forgotten.
    pub forgotten: Offset,
    /// In rising order of stream. A page that is not full is the last.
    pub streams: Vec<(StreamId, Offset)>,
}
