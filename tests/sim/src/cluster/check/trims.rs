//! Only what was trimmed is dropped, and all that was.

use milonga_protocol::wire::{Offset, StreamId};

use super::entries::Contents;
use super::evidence::{Verdict, ensure, observations};
use crate::cluster::Content;
use crate::cluster::history::{Call, History, Moment, Op};

/// The trims that may have had an effect, each with its stream and its mark.
pub(super) struct Trims<'a>(Vec<(&'a Op, Option<StreamId>, Offset)>);

/// Which trims to count.
#[derive(Clone, Copy)]
pub(super) enum Counting {
    /// Those that can have taken effect by then.
    Begun(Moment),
    /// Those that must have.
    Acknowledged(Moment),
}

impl Counting {
    fn counts(self, trim: &Op) -> bool {
        match self {
            Self::Begun(moment) => trim.began < moment,
            Self::Acknowledged(moment) => trim.ended < moment && trim.answer().is_some(),
        }
    }
}

pub(super) fn streams_of(history: &History, content: Content) -> &[StreamId] {
    match content {
        Content::Data(entry) if let Call::Append { streams, .. } = &history.ops[entry].call => {
            streams
        }
        _ => &[],
    }
}

impl<'a> Trims<'a> {
    pub(super) fn of(history: &'a History) -> Self {
        let trim = |op: &'a Op| match op.call {
            Call::Trim { stream, below } if !op.is_not_done() => Some((op, stream, below)),
            _ => None,
        };
        Self(history.ops.iter().filter_map(trim).collect())
    }

    pub(super) fn any(&self, counting: Counting) -> bool {
        self.0.iter().any(|(trim, ..)| counting.counts(trim))
    }

    /// The first offset that a stream, or the log, keeps.
    pub(super) fn mark(&self, stream: Option<StreamId>, counting: Counting) -> Offset {
        let trims = self.0.iter().filter(|(op, trimmed, _)| {
            counting.counts(op) && (trimmed.is_none() || *trimmed == stream)
        });
        trims.map(|(.., below)| *below).max().unwrap_or_default()
    }

    /// Whether an entry on `streams` has been dropped by the log, or else by all of them.
    pub(super) fn drop_entry(
        &self,
        offset: Offset,
        streams: &[StreamId],
        counting: Counting,
    ) -> bool {
        let marks = streams.iter().map(|stream| self.mark(Some(*stream), counting));
        offset < marks.min().unwrap_or_else(|| self.mark(None, counting))
    }

    pub(super) fn explain_reads(&self, history: &History, contents: &Contents) -> Verdict {
        for (op, offset, seen) in observations(history) {
            let held = contents.get(&offset).copied().unwrap_or(Content::Junk);
            let streams = streams_of(history, held);
            if seen == Content::Trimmed {
                // Junk goes with the entries around it, whichever streams those are on, and whether
                // it was a trim of those or of the log that dropped them.
                let log_mark = self.mark(None, Counting::Begun(op.ended));
                let is_linked = |content: &Content| !streams_of(history, *content).is_empty();
                let goes_with_others = held == Content::Junk
                    && (self.0.iter().any(|(trim, it, _)| it.is_some() && trim.began < op.ended)
                        || contents.iter().any(|(at, it)| *at < log_mark && is_linked(it)));
                let is_explained =
                    goes_with_others || self.drop_entry(offset, streams, Counting::Begun(op.ended));
                ensure!(is_explained, "no trim explains {op:?}, where {held:?} was");
            } else if let Call::Inspect(..) = op.call {
                let is_dropped = self.drop_entry(offset, streams, Counting::Acknowledged(op.began));
                ensure!(!is_dropped, "a unit has forgotten a trim: {op:?}");
            }
        }
        Ok(())
    }
}
