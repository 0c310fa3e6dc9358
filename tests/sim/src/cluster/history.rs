//! Every call that was made, and how it ended.

use std::collections::BTreeSet;
use std::time::SystemTime;

use bytes::Bytes;
use milonga_client::{AppendId, Error};
use milonga_protocol::wire::{Batch, Offset, StreamId};

use super::{Coverage, Machine, Milestone};

/// An entry is known by the number of the append that made it, which its payload starts with.
pub(super) type EntryId = usize;

/// What an offset was found to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    /// The payload of the call with this number.
    Data(usize),
    /// A hole that was filled.
    Junk,
    /// Nothing yet.
    Unwritten,
    /// Nothing any more.
    Trimmed,
    /// Bytes that nobody appended.
    Garbage,
}

/// What an entry was promised to come after.
#[derive(Clone, Copy, Debug)]
pub(super) enum Order {
    Any,
    /// The entry that its producer was sent before it.
    Follows(EntryId),
    /// The last entry of one of its streams, or none for an empty stream.
    Expects(StreamId, Option<Offset>),
}

#[derive(Clone, Debug)]
pub(super) enum Call {
    /// Of one entry. A call that appends many is noted as that many.
    Append {
        streams: Vec<StreamId>,
        len: usize,
        order: Order,
    },
    Settle(EntryId),
    OffsetAt(SystemTime),
    Check,
    Read(Offset),
    Fill(Offset),
    Trim {
        stream: Option<StreamId>,
        below: Offset,
    },
    /// A step of the reader with this number. One that gives many entries is noted as that many.
    Next(usize),
    /// A read of one node's copy, by the audit.
    Inspect(Machine, Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Offset(Offset),
    Content(Content),
    Record(Offset, Content),
    /// A trim is done, a reader is at the tail, or an append is settled as not done.
    Done,
}

/// Clients all run on one thread, so one counter puts the beginnings and ends of calls in order.
pub(super) type Moment = u64;

#[derive(Clone, Debug)]
pub(super) struct Op {
    pub(super) caller: Machine,
    pub(super) call: Call,
    pub(super) began: Moment,
    /// [`Moment::MAX`] and none for a call that was dropped.
    pub(super) ended: Moment,
    pub(super) result: Option<Result<Answer, Error>>,
}

impl Op {
    pub(super) fn answer(&self) -> Option<Answer> {
        self.result.as_ref()?.as_ref().ok().copied()
    }

    /// Whether the caller was told that it had no effect, and never will.
    pub(super) fn is_not_done(&self) -> bool {
        matches!(&self.result, Some(Err(error)) if !matches!(error, Error::OutcomeUnknown { .. }))
    }

    /// What names an append whose outcome is unknown.
    fn unknown_id(&self) -> Option<AppendId> {
        match (&self.call, &self.result) {
            (Call::Append { .. }, Some(Err(Error::OutcomeUnknown { id, .. }))) => *id,
            _ => None,
        }
    }

    /// The offset of an append that was acknowledged.
    pub(super) fn acknowledged(&self) -> Option<Offset> {
        match (&self.call, self.answer()?) {
            (Call::Append { .. }, Answer::Offset(offset)) => Some(offset),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ReaderSpec {
    pub(super) stream: Option<StreamId>,
    pub(super) from: Option<Offset>,
}

/// Entries that a writer offered to a head together.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) entries: Vec<(Offset, EntryId)>,
    /// Whether a drive was damaged afterwards.
    pub(super) may_be_damaged: bool,
}

#[derive(Default)]
pub(super) struct History {
    /// Those of each reader are in the order in which it made them.
    pub(super) ops: Vec<Op>,
    pub(super) readers: Vec<ReaderSpec>,
    /// The time of each entry, whenever a reader gave it.
    pub(super) times: Vec<(Offset, Option<SystemTime>)>,
    pub(super) parts: Vec<Part>,
    clock: Moment,
}

/// How the payload of an entry starts.
pub(super) fn marker(entry: EntryId) -> String {
    format!("entry {entry:08}.")
}

/// At least `len` bytes that no other entry has.
pub(super) fn payload(entry: EntryId, len: usize) -> Bytes {
    let mut bytes = marker(entry).into_bytes();
    bytes.extend((bytes.len()..len).map(|at| (at * 31 + entry) as u8));
    bytes.into()
}

impl History {
    /// Returns the call's number.
    pub(super) fn begin(&mut self, caller: Machine, call: Call) -> usize {
        self.clock += 1;
        tracing::debug!("{caller} begins call {}: {call:?}", self.ops.len());
        self.ops.push(Op { caller, call, began: self.clock, ended: Moment::MAX, result: None });
        self.ops.len() - 1
    }

    pub(super) fn end(&mut self, number: usize, result: Result<Answer, Error>) {
        self.clock += 1;
        let op = &mut self.ops[number];
        tracing::debug!("{} ends call {number}: {:?} = {result:?}", op.caller, op.call);
        (op.ended, op.result) = (self.clock, Some(result));
    }

    /// Notes one more answer of a call that has ended.
    pub(super) fn end_again(&mut self, number: usize, answer: Answer) {
        self.ops.push(Op { result: Some(Ok(answer)), ..self.ops[number].clone() });
    }

    /// Notes a proposal, unless it is of junk or of a program's entries.
    pub(super) fn note_proposal(&mut self, batch: &Batch) {
        let entries = batch.entries().map(|(offset, entry)| match self.identify(entry.payload()) {
            Content::Data(entry) => Some((offset, entry)),
            _ => None,
        });
        if let Some(entries) = entries.collect() {
            self.parts.push(Part { entries, may_be_damaged: false });
        }
    }

    pub(super) fn note_damage(&mut self) {
        self.parts.iter_mut().for_each(|part| part.may_be_damaged = true);
    }

    /// Whether this entry of a producer was refused because damage divided its part. That is the one
    /// gap that a producer may have.
    pub(super) fn is_lost_to_damage(&self, entry: EntryId) -> bool {
        let has_it = |part: &Part| part.entries.iter().any(|(_, other)| *other == entry);
        let op = &self.ops[entry];
        matches!(op.call, Call::Append { order: Order::Follows(_), .. })
            && matches!(op.result, Some(Err(Error::Corrupt(_))))
            && self.parts.iter().any(|part| part.may_be_damaged && has_it(part))
    }

    /// The append that ended as unknown with this id.
    pub(super) fn entry_with(&self, id: AppendId) -> Option<EntryId> {
        self.ops.iter().position(|op| op.unknown_id() == Some(id))
    }

    /// The id of every append that ended as unknown.
    pub(super) fn unknown_outcomes(&self) -> Vec<AppendId> {
        self.ops.iter().filter_map(Op::unknown_id).collect()
    }

    /// Whose payload this is, to the last byte.
    pub(super) fn identify(&self, bytes: &[u8]) -> Content {
        let entry = bytes
            .get(6..14)
            .and_then(|digits| str::from_utf8(digits).ok()?.parse::<EntryId>().ok());
        let is_whole = |entry: &EntryId| matches!(self.ops.get(*entry), Some(Op { call: Call::Append { len, .. }, .. }) if payload(*entry, *len) == bytes);
        entry.filter(is_whole).map_or(Content::Garbage, Content::Data)
    }

    /// The append that was acknowledged at an offset.
    pub(super) fn entry_at(&self, offset: Offset) -> Option<EntryId> {
        self.ops.iter().position(|op| op.acknowledged() == Some(offset))
    }

    /// The append that was last offered to a head at an offset.
    pub(super) fn proposed_at(&self, offset: Offset) -> Option<EntryId> {
        let mut entries = self.parts.iter().flat_map(|part| &part.entries);
        entries.rfind(|(at, _)| *at == offset).map(|(_, entry)| *entry)
    }

    /// The offset of every append that was acknowledged.
    pub(super) fn acknowledged(&self) -> impl Iterator<Item = Offset> {
        self.ops.iter().filter_map(Op::acknowledged)
    }

    /// Every stream that an append named.
    pub(super) fn streams(&self) -> BTreeSet<StreamId> {
        let named = self
            .ops
            .iter()
            .map(|op| if let Call::Append { streams, .. } = &op.call { &streams[..] } else { &[] });
        named.flatten().copied().collect()
    }

    pub(super) fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for op in &self.ops {
            coverage.note(match (&op.call, &op.result) {
                (_, None) => Milestone::DroppedCall,
                (Call::Append { order, .. }, Some(Ok(_))) => match order {
                    Order::Any => Milestone::Append,
                    Order::Follows(_) => Milestone::Produced,
                    Order::Expects(..) => Milestone::ConditionMet,
                },
                (_, Some(Err(Error::ConditionFailed { .. }))) => Milestone::ConditionFailed,
                (_, Some(Err(Error::Abandoned))) => Milestone::Abandoned,
                (Call::Append { .. }, _) if op.is_not_done() => Milestone::AppendNotDone,
                (Call::Append { .. }, _) => Milestone::AppendUnknown,
                (Call::Settle(_), Some(Ok(Answer::Done))) => Milestone::SettledNotDone,
                (Call::Settle(_), Some(Ok(_))) => Milestone::SettledDone,
                (Call::OffsetAt(_), Some(Ok(_))) => Milestone::Seek,
                (Call::Trim { .. }, Some(Ok(_))) => Milestone::Trim,
                (_, Some(Ok(Answer::Record(..)))) => Milestone::Record,
                (Call::Next(_), Some(Err(Error::Trimmed { .. }))) => Milestone::Overtaken,
                _ => continue,
            });
        }
        coverage
    }
}
