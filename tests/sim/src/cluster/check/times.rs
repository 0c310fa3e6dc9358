//! The times of entries, and seeking by them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use milonga_protocol::wire::Offset;

use super::entries::Contents;
use super::evidence::{Verdict, ensure};
use super::trims::{Counting, Trims, streams_of};
use crate::cluster::Content;
use crate::cluster::history::{Answer, Call, History};
use crate::cluster::world::first_date;

/// Longer than any run with all its leaps of a clock, and far shorter than a wrong clock's error.
const LONGEST_RUN: Duration = Duration::from_hours(1);

pub(super) fn rise_and_are_true(history: &History) -> Verdict {
    let mut times = history.times.clone();
    times.sort_by_key(|(offset, _)| *offset);
    for (offset, time) in &times {
        let is_true = |time| (first_date()..first_date() + LONGEST_RUN).contains(&time);
        ensure!(time.is_some_and(is_true), "offset {offset} is dated {time:?}");
    }
    for [(offset, time), (next, next_time)] in times.array_windows() {
        ensure!(
            if offset == next { time == next_time } else { time <= next_time },
            "offset {offset} is dated {time:?}, and offset {next} {next_time:?}"
        );
    }
    Ok(())
}

pub(super) fn divide_the_log(history: &History, contents: &Contents, trims: &Trims) -> Verdict {
    let times: BTreeMap<Offset, SystemTime> =
        history.times.iter().filter_map(|(offset, time)| Some((*offset, (*time)?))).collect();
    for op in &history.ops {
        let (Call::OffsetAt(sought), Some(Answer::Offset(found))) = (&op.call, op.answer()) else {
            continue;
        };
        for (&offset, time) in &times {
            let content @ Content::Data(entry) = contents[&offset] else { continue };
            let append = &history.ops[entry];
            let is_wrong = match offset < found {
                true => time >= sought,
                // A time that is still to come divides only the entries that are there.
                false => {
                    time < sought && append.acknowledged().is_some() && append.ended < op.began
                }
            };
            let streams = streams_of(history, content);
            ensure!(
                !is_wrong || trims.drop_entry(offset, streams, Counting::Begun(op.ended)),
                "offset {offset}, of {time:?}, is on the wrong side of {op:?}"
            );
        }
    }
    Ok(())
}
