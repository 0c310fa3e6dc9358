//! A reader sees every entry in log order, or is told of the trim that it missed them by.

use milonga_client::Error;
use milonga_protocol::wire::Offset;

use super::entries::Contents;
use super::evidence::{Verdict, ensure};
use super::trims::{Counting, Trims, streams_of};
use crate::cluster::Content;
use crate::cluster::history::{Answer, Call, History, Moment, Op, ReaderSpec};

/// What a reader has been through so far.
struct Progress {
    spec: ReaderSpec,
    /// The offset after its last record.
    next: Offset,
    /// Whether it is still looking for the oldest entry that is kept.
    seeking: bool,
    /// The earliest that it can have checked the tail which it is reading to.
    pass_began: Option<Moment>,
}

struct Judge<'a> {
    history: &'a History,
    contents: &'a Contents,
    trims: &'a Trims<'a>,
}

pub(super) fn miss_nothing(history: &History, contents: &Contents, trims: &Trims) -> Verdict {
    let start = |&spec: &ReaderSpec| Progress {
        spec,
        next: spec.from.unwrap_or_default(),
        seeking: spec.from.is_none(),
        pass_began: None,
    };
    let mut readers: Vec<_> = history.readers.iter().map(start).collect();
    let judge = Judge { history, contents, trims };
    for op in &history.ops {
        if let Call::Next(reader) = op.call {
            let reader = &mut readers[reader];
            judge
                .step(reader, op)
                .map_err(|violation| format!("a reader {violation}: {:?}, {op:?}", reader.spec))?;
        }
    }
    Ok(())
}

impl Judge<'_> {
    fn step(&self, reader: &mut Progress, op: &Op) -> Verdict {
        let pass_began = *reader.pass_began.get_or_insert(op.began);
        match op.result {
            Some(Ok(Answer::Record(offset, content))) => {
                ensure!(offset >= reader.next, "went back from {}", reader.next);
                ensure!(self.is_for(reader, content), "gave an entry of another stream");
                for (skipped, content) in self.contents.range(reader.next..offset) {
                    ensure!(!self.owes(reader, op, *skipped, *content), "skipped offset {skipped}");
                }
                (reader.next, reader.seeking) = (offset.next(), false);
            }
            Some(Ok(_)) => {
                for (unread, content) in self.contents.range(reader.next..) {
                    let Content::Data(entry) = *content else { continue };
                    let append = &self.history.ops[entry];
                    let was_due = append.acknowledged().is_some() && append.ended < pass_began;
                    ensure!(
                        !was_due || !self.owes(reader, op, *unread, *content),
                        "ended before offset {unread}"
                    );
                }
                reader.pass_began = None;
            }
            Some(Err(Error::Trimmed { below, .. })) => {
                let mark = self.trims.mark(reader.spec.stream, Counting::Begun(op.ended));
                ensure!(
                    reader.next < below && below <= mark,
                    "at {} was told of a trim, with the mark at {mark}",
                    reader.next
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn is_for(&self, reader: &Progress, content: Content) -> bool {
        matches!(content, Content::Data(_))
            && reader
                .spec
                .stream
                .is_none_or(|stream| streams_of(self.history, content).contains(&stream))
    }

    /// Whether the reader may not pass an offset in silence.
    fn owes(&self, reader: &Progress, op: &Op, offset: Offset, content: Content) -> bool {
        let (begun, stream) = (Counting::Begun(op.ended), reader.spec.stream);
        let is_before_oldest = reader.seeking && offset < self.trims.mark(stream, begun);
        // The log as a whole does not mourn what its streams have dropped.
        let is_dropped = || {
            let streams = streams_of(self.history, content);
            stream.is_none() && !streams.is_empty() && self.trims.drop_entry(offset, streams, begun)
        };
        self.is_for(reader, content) && !is_before_oldest && !is_dropped()
    }
}
