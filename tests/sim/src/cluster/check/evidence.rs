//! What the checks share: what each call saw, and a way to say what is wrong with it.

use milonga_protocol::wire::Offset;

use crate::cluster::Content;
use crate::cluster::history::{Answer, Call, History, Op};

/// The first broken guarantee, in words.
pub(super) type Verdict = Result<(), String>;

/// Returns the violation, formatted, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($violation:tt)+) => {
        if !$holds {
            return Err(format!($($violation)+));
        }
    };
}
pub(super) use ensure;

/// The offset that a call saw, and what it saw there. An acknowledgement counts.
pub(super) fn observation(number: usize, op: &Op) -> Option<(Offset, Content)> {
    match (&op.call, op.answer()?) {
        (Call::Append { .. }, Answer::Offset(offset)) => Some((offset, Content::Data(number))),
        (Call::Settle(entry), Answer::Offset(offset)) => Some((offset, Content::Data(*entry))),
        (
            Call::Read(offset) | Call::Fill(offset) | Call::Inspect(_, offset),
            Answer::Content(content),
        ) => Some((*offset, content)),
        (_, Answer::Record(offset, content)) => Some((offset, content)),
        _ => None,
    }
}

pub(super) fn observations(history: &History) -> impl Iterator<Item = (&Op, Offset, Content)> {
    history.ops.iter().enumerate().filter_map(|(number, op)| {
        observation(number, op).map(|(offset, content)| (op, offset, content))
    })
}
