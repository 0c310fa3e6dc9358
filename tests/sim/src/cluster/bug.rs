//! Deliberate bugs, made from outside by changing what a server is asked and what it answers.

use milonga_protocol::wire::{Backpointers, Offset, Reply, Request, UnitOp, WriteMode};

/// A way to break every server of a cluster.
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
    /// A returning unit drops nothing.
    DiscardSkipped,
    /// A unit that has restarted reports no gaps, so its doubt is ended with nothing compared.
    DoubtEndedUnchecked,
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
}

impl Bug {
    /// What the server is asked in place of `request`, or else the reply that is given for it.
    pub(super) fn intercept(
        self,
        request: Request,
        has_ended_doubt: bool,
    ) -> Result<Request, Reply> {
        let Request::Unit { op, .. } = &request else { return Ok(request) };
        match (self, op) {
            (Self::SealDoesNotFence, UnitOp::Seal) => Ok(Request::Status),
            (Self::ConfirmAlwaysGranted, UnitOp::Confirm) => Err(Reply::Confirmed),
            (Self::DiscardSkipped, UnitOp::Discard(_))
            | (Self::StreamTrimSkipped, UnitOp::Trim { stream: Some(_), .. }) => Err(Reply::Done),
            (Self::RelayUnwritten, UnitOp::Write { mode: WriteMode::Relay, entry, .. })
            | (Self::CopyUnwritten, UnitOp::Write { mode: WriteMode::Repair, entry, .. }) => {
                Err(Reply::Held(entry.stamp))
            }
            (Self::DoubtEndedUnchecked, UnitOp::Gaps(range)) if !has_ended_doubt => {
                Err(Reply::Gaps(milonga_protocol::wire::Gaps {
                    offsets: Vec::new(),
                    end: range.end,
                }))
            }
            _ => Ok(request),
        }
    }

    /// What the caller of `request` is told in place of `reply`.
    pub(super) fn distort(self, request: &Request, reply: Reply) -> Reply {
        match (self, request, reply) {
            (Self::SealReportsLowTail, _, Reply::Sealed { tail }) => {
                Reply::Sealed { tail: Offset(tail.0.saturating_sub(1)) }
            }
            (Self::SealDoesNotFence, Request::Unit { unit, .. }, Reply::Status(status)) => {
                let unit = status.units.iter().find(|status| status.id == *unit);
                Reply::Sealed { tail: unit.map_or(Offset(0), |unit| unit.tail) }
            }
            (
                Self::LoserToldItWon,
                Request::Unit { op: UnitOp::Write { entry, .. }, .. },
                Reply::Held(milonga_protocol::wire::Stamp::Junk),
            ) => Reply::Held(entry.stamp),
            (Self::BackpointersForgotten, _, Reply::Tail { tail, .. }) => {
                Reply::Tail { tail, backpointers: Backpointers::default() }
            }
            (.., reply) => reply,
        }
    }
}
