//! An entry that was promised to come after another does.

use std::collections::BTreeMap;

use milonga_client::Error;
use milonga_protocol::wire::{Offset, StreamId};

use super::entries::{Contents, places};
use super::evidence::{Verdict, ensure};
use super::trims::{Counting, Trims, streams_of};
use crate::cluster::history::{Call, EntryId, History, Op, Order};

pub(super) fn producers_keep_it(history: &History, contents: &Contents) -> Verdict {
    let places = places(contents);
    for (entry, offset) in &places {
        let op = &history.ops[*entry];
        let Call::Append { order: Order::Follows(before), .. } = op.call else { continue };
        let earlier = &history.ops[before];
        if history.is_lost_to_damage(before) && !places.contains_key(&before) {
            continue;
        }
        // An entry that nobody saw may be at an offset that was trimmed before anyone looked.
        let is_before = match (places.get(&before), &earlier.result) {
            (Some(place), _) => place < offset,
            (None, Some(Err(Error::OutcomeUnknown { offset: named, .. }))) => {
                named < offset && !contents.contains_key(named)
            }
            (None, Some(_)) => false,
            (None, None) => (contents.range(..offset).count() as u64) < offset.0,
        };
        ensure!(is_before, "offset {offset} holds {op:?}, and no earlier one holds {earlier:?}");
        ensure!(
            op.acknowledged().is_none() || !matches!(earlier.result, Some(Err(_))),
            "a producer went on after a failure: {earlier:?}, then {op:?}"
        );
    }
    Ok(())
}

pub(super) fn conditions_hold(history: &History, contents: &Contents, trims: &Trims) -> Verdict {
    let places = places(contents);
    for (entry, op) in history.ops.iter().enumerate() {
        let Call::Append { order: Order::Expects(id, expected), .. } = op.call else { continue };
        let stream = Stream::of(id, history, contents, &places);
        // A stream whose entries have all been trimmed has no last one.
        let mark = trims.mark(Some(id), Counting::Begun(op.ended));
        if let Some(&offset) = places.get(&entry) {
            let before = stream.entries.range(..offset).next_back().map(|(offset, _)| *offset);
            let before = before.filter(|before| expected.is_some() || *before >= mark);
            ensure!(
                expected < Some(offset) && before <= expected && stream.may_have(expected),
                "offset {offset} follows {before:?} on its stream: {op:?}"
            );
        }
        match op.result {
            Some(Err(Error::ConditionFailed { last, .. })) => {
                let may_be_emptied = last.is_none() && mark > Offset(0);
                ensure!(last != expected || may_be_emptied, "it lost to what it expected: {op:?}");
                ensure!(
                    stream.may_have_ended(last, mark, op),
                    "that was not the last entry: {op:?}"
                );
            }
            Some(Err(Error::Trimmed { .. })) => {
                ensure!(expected.is_some_and(|it| it < mark), "the mark is only {mark}: {op:?}");
            }
            _ => {}
        }
    }
    Ok(())
}

/// What was seen of one stream.
struct Stream<'a> {
    entries: BTreeMap<Offset, &'a Op>,
    contents: &'a Contents,
}

impl<'a> Stream<'a> {
    fn of(
        id: StreamId,
        history: &'a History,
        contents: &'a Contents,
        places: &BTreeMap<EntryId, Offset>,
    ) -> Self {
        let own = places.iter().filter(|(_, at)| streams_of(history, contents[at]).contains(&id));
        Self { entries: own.map(|(entry, at)| (*at, &history.ops[*entry])).collect(), contents }
    }

    fn may_have(&self, offset: Option<Offset>) -> bool {
        offset.is_none_or(|at| self.entries.contains_key(&at) || !self.contents.contains_key(&at))
    }

    /// Whether its last entry can have been at `last`, at some moment of a call.
    fn may_have_ended(&self, last: Option<Offset>, mark: Offset, call: &Op) -> bool {
        let fits = |(offset, append): (&Offset, &&Op)| match Some(*offset) == last {
            true => append.began < call.ended,
            false => append.acknowledged().is_none() || append.ended > call.began,
        };
        self.may_have(last) && self.entries.range(last.unwrap_or(mark)..).all(fits)
    }
}
