//! Deliberate bugs, made from outside: by changing what a server is asked and what it answers, or
//! by a [`User`](super::User) that cuts corners.

use milonga_protocol::wire::{
    Batch, BatchBuilder, Gaps, Listing, Offset, Page, Refusal, Reply, Request, Scan, Sealed, Stamp,
    Timestamp, Tokens, UnitOp, Write, WriteMode,
};

use super::world::YEAR;

/// Changes to the messages of every server, for a bug that the log's own checks cannot see.
pub trait Tampering {
    /// Changes what a server is asked.
    fn request(&self, request: &mut Request);

    /// Changes what it answers.
    fn reply(&self, reply: &mut Reply);
}

/// A way to break every server of a cluster, or every client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Bug {
    /// Drives keep flushed data in a volatile cache.
    FlushLies,
    /// A seal reports a tail that is too low.
    SealReportsLowTail,
    /// A seal reports the tail, and goes on taking writes.
    SealDoesNotFence,
    /// Units confirm any epoch.
    ConfirmAlwaysGranted,
    /// A returning unit drops nothing, and hides that from the copy that follows.
    DiscardSkipped,
    /// A unit that has restarted reports no gaps, so its doubt is ended with nothing compared.
    DoubtEndedUnchecked,
    /// A unit that has crashed tells readers that what it lacks was never written.
    CrashLeavesNoDoubt,
    /// A head keeps only the first half of a part.
    PartHalfKept,
    /// The units before the last report no gaps, so a read trusts the last alone.
    ReadTrustsLastUnit,
    /// A relayed entry is acknowledged and not written.
    RelayUnwritten,
    /// A copied entry is acknowledged and not written.
    CopyUnwritten,
    /// A head tells a writer that lost its offset that it won.
    LoserToldItWon,
    /// The sequencer tells readers that a stream has had no offsets.
    BackpointersForgotten,
    /// A stream's trim is acknowledged and not done.
    StreamTrimSkipped,
    /// The sequencer dates every other run a second early.
    RunsMisdated,
    /// Every seal tells of an entry from next year, as if one wrong clock had been believed.
    WrongClockBelieved,
    /// A conditional append is made as a plain one.
    ConditionUnchecked,
    /// A conditional append expects another entry than its caller does.
    ConditionMisread,
    /// A producer's entries are sent as plain appends.
    ProducerUnordered,
    /// An unknown outcome is settled as not done, with nothing asked.
    SettledUnasked,
    /// A seek by time lands one offset late.
    SeekOvershoots,
}

impl Bug {
    /// What the server is asked in place of `request`, or else the reply that is given for it.
    pub(super) fn intercept(
        self,
        request: Request,
        has_ended_doubt: bool,
    ) -> Result<Request, Reply> {
        let Request::Unit { unit, epoch, op } = &request else { return Ok(request) };
        match (self, op) {
            (Self::SealDoesNotFence, UnitOp::Seal) => Ok(Request::Status),
            (Self::ConfirmAlwaysGranted, UnitOp::Confirm) => Err(Reply::Confirmed),
            (Self::DiscardSkipped, UnitOp::Discard(_))
            | (Self::StreamTrimSkipped, UnitOp::Trim { stream: Some(_), .. }) => Err(Reply::Done),
            (Self::RelayUnwritten, UnitOp::Write(write @ Write { mode: WriteMode::Relay, .. }))
            | (Self::CopyUnwritten, UnitOp::Write(write @ Write { mode: WriteMode::Copy, .. })) => {
                Err(held(write))
            }
            (Self::DoubtEndedUnchecked, UnitOp::Gaps(range)) if !has_ended_doubt => {
                Err(Reply::Gaps(Gaps { ranges: Vec::new(), end: range.end }))
            }
            (Self::PartHalfKept, UnitOp::Write(write @ Write { mode: WriteMode::Propose, .. }))
                if write.batch.stamp() != Some(Stamp::Junk) =>
            {
                let op = UnitOp::Write(Write { batch: first_half(&write.batch), ..write.clone() });
                Ok(Request::Unit { unit: *unit, epoch: *epoch, op })
            }
            (Self::ReadTrustsLastUnit, UnitOp::Scan(Scan { bytes: 0, range, .. })) => {
                Err(Reply::Page(Box::new(Page { end: range.end, ..Page::default() })))
            }
            _ => Ok(request),
        }
    }

    /// What the caller of `request` is told in place of `reply`.
    pub(super) fn distort(self, request: &Request, reply: Reply) -> Reply {
        match (self, request, reply) {
            (Self::SealReportsLowTail, _, Reply::Sealed(sealed)) => {
                Reply::Sealed(Sealed { tail: Offset(sealed.tail.0.saturating_sub(1)), ..sealed })
            }
            (Self::SealDoesNotFence, Request::Unit { unit, .. }, Reply::Status(status)) => {
                let unit = status.units.iter().find(|status| status.id == *unit);
                let (tail, time) = (unit.map_or(Offset(0), |unit| unit.tail), Timestamp(0));
                Reply::Sealed(Sealed { tail, latest: time, clock: time })
            }
            (Self::WrongClockBelieved, _, Reply::Sealed(sealed)) => {
                Reply::Sealed(Sealed { latest: sealed.clock.after(YEAR), ..sealed })
            }
            (Self::CrashLeavesNoDoubt, _, Reply::Page(page)) => {
                Reply::Page(Box::new(Page { unsure_below: Offset(0), ..*page }))
            }
            (
                Self::CrashLeavesNoDoubt,
                Request::Unit { op, .. },
                refusal @ Reply::Refused(Refusal::InDoubt),
            ) => match op {
                UnitOp::Read { .. } | UnitOp::Verify(_) => Reply::Unwritten,
                UnitOp::Confirm => Reply::Confirmed,
                _ => refusal,
            },
            (
                Self::LoserToldItWon,
                Request::Unit { op: UnitOp::Write(write), .. },
                Reply::Held(Stamp::Junk),
            ) => held(write),
            (
                Self::DiscardSkipped,
                Request::Unit {
                    op: UnitOp::Write(write @ Write { mode: WriteMode::Copy, .. }),
                    ..
                },
                Reply::Held(_),
            ) => held(write),
            (Self::DiscardSkipped, _, Reply::Listing(listing)) => {
                Reply::Listing(Listing { entries: Vec::new(), ..listing })
            }
            (Self::BackpointersForgotten, _, Reply::Granted(run)) => {
                Reply::Granted(Tokens { previous: vec![None; run.previous.len()], ..run })
            }
            (Self::BackpointersForgotten, _, Reply::Tail { tail, .. }) => {
                Reply::Tail { tail, last: None }
            }
            (Self::RunsMisdated, _, Reply::Granted(run)) if run.first.0 % 2 == 1 => {
                let time = Timestamp(run.time.0.saturating_sub(1_000_000));
                Reply::Granted(Tokens { time, ..run })
            }
            (.., reply) => reply,
        }
    }
}

/// The reply of a unit that has stored a write.
fn held(write: &Write) -> Reply {
    Reply::Held(write.batch.stamp().expect("a write has entries"))
}

fn first_half(part: &Batch) -> Batch {
    let mut half = BatchBuilder::default();
    for (offset, entry) in part.entries().take(part.entries().count().div_ceil(2)) {
        half.push_entry(offset, &entry);
    }
    half.finish()
}
