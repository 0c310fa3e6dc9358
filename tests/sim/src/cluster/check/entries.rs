//! One entry for each offset, one offset for each entry, and none for one that was not appended.

use std::collections::BTreeMap;

use milonga_client::Error;
use milonga_protocol::wire::Offset;

use super::evidence::{Verdict, ensure, observations};
use crate::cluster::Content;
use crate::cluster::history::{Call, History};

/// The data or junk of every offset where anyone saw either.
pub(super) type Contents = BTreeMap<Offset, Content>;

pub(super) fn contents(history: &History) -> Result<Contents, String> {
    let (mut contents, mut places) = (Contents::new(), BTreeMap::new());
    for (op, offset, content) in observations(history) {
        ensure!(content != Content::Garbage, "bytes that nobody appended: {op:?}");
        ensure!(
            content != Content::Unwritten || !matches!(op.call, Call::Fill(_)),
            "a fill settled nothing: {op:?}"
        );
        if let Content::Data(_) | Content::Junk = content {
            let first = *contents.entry(offset).or_insert(content);
            ensure!(first == content, "offset {offset} held {first:?}, and also: {op:?}");
        }
        let Content::Data(entry) = content else { continue };
        let (append, first) = (&history.ops[entry], *places.entry(entry).or_insert(offset));
        ensure!(first == offset, "entry {entry} is at both {first} and {offset}: {append:?}");
        ensure!(
            !append.is_not_done(),
            "offset {offset} holds an append that was not done: {append:?}"
        );
        if let Some(Err(Error::OutcomeUnknown { offset: named, .. })) = append.result {
            ensure!(
                named == offset,
                "offset {offset} holds an append that named another: {append:?}"
            );
        }
    }
    Ok(contents)
}

pub(super) fn are_on_every_unit(history: &History) -> Verdict {
    let appends = history.ops.iter().filter_map(|op| Some((op.acknowledged()?, op)));
    let appends: BTreeMap<_, _> = appends.collect();
    for (op, offset, content) in observations(history) {
        if let (Call::Inspect(node, _), Content::Unwritten, Some(append)) =
            (&op.call, content, appends.get(&offset))
        {
            ensure!(append.ended > op.began, "{node} lacks an acknowledged append: {append:?}");
        }
    }
    Ok(())
}
