//! Each offset is a linearizable write-once register, as `porcupine-rs` judges it.

use std::collections::BTreeMap;

use milonga_protocol::wire::Offset;
use porcupine_rs::{Model, Operation, check_operations};

use super::evidence::{Verdict, ensure, observations};
use crate::cluster::Content;
use crate::cluster::history::{Call, History, Moment, Op};

#[derive(Clone)]
struct Register;

#[derive(Clone, Debug)]
enum Access {
    Write(Content),
    Read(Content),
}

impl Model for Register {
    type State = Content;
    type Op = Access;
    type Metadata = ();

    fn init() -> Content {
        Content::Unwritten
    }

    fn step(state: &Content, access: &Access) -> (bool, Content) {
        match *access {
            Access::Write(content) => (*state == Content::Unwritten, content),
            // Readers and controllers fill holes unasked, so junk needs no write in the history.
            Access::Read(Content::Junk) if *state == Content::Unwritten => (true, Content::Junk),
            Access::Read(content) => (*state == content, content),
        }
    }
}

fn operation(op: &Op, ended: Moment, access: Access) -> Operation<Register> {
    let time = |moment| i64::try_from(moment).unwrap_or(i64::MAX);
    Operation {
        client_id: None,
        call_time: time(op.began),
        return_time: time(ended),
        op: access,
        metadata: None,
    }
}

/// Trims are checked by themselves: one in progress may have reached one unit and not the next.
pub(super) fn are_linearizable(history: &History) -> Verdict {
    let mut registers = BTreeMap::<Offset, Vec<_>>::new();
    for (op, offset, content) in
        observations(history).filter(|(.., content)| *content != Content::Trimmed)
    {
        let operations: &mut Vec<Operation<_>> = registers.entry(offset).or_default();
        if let Content::Data(entry) = content
            && !operations.iter().any(|it| matches!(it.op, Access::Write(_)))
        {
            // An append with no answer can take effect at any time after it began.
            let append = &history.ops[entry];
            let ended = append.acknowledged().map_or(Moment::MAX, |_| append.ended);
            operations.push(operation(append, ended, Access::Write(content)));
        }
        // One unit can hold what its chain does not yet, so the audit is not a reader.
        if !matches!(op.call, Call::Append { .. } | Call::Inspect(..)) {
            operations.push(operation(op, op.ended, Access::Read(content)));
        }
    }
    for (offset, operations) in registers {
        let story = || {
            Vec::from_iter(
                operations
                    .iter()
                    .map(|it| format!("{:?} in {}..{}", it.op, it.call_time, it.return_time)),
            )
        };
        ensure!(
            check_operations(&operations),
            "offset {offset} is not linearizable: {}",
            story().join(", ")
        );
    }
    Ok(())
}
