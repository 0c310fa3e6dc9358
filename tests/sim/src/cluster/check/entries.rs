//! One entry for each offset, one offset for each entry, and none for one that was not appended.

use std::collections::{BTreeMap, BTreeSet};

use milonga_client::Error;
use milonga_protocol::wire::Offset;

use super::evidence::{Verdict, ensure, observations};
use super::trims::{Counting, Trims, streams_of};
use crate::cluster::Content;
use crate::cluster::history::{Answer, Call, EntryId, History, Moment, Part};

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

/// The offset of every entry that anyone saw.
pub(super) fn places(contents: &Contents) -> BTreeMap<EntryId, Offset> {
    let place = |(offset, content): (&Offset, &Content)| match content {
        Content::Data(entry) => Some((*entry, *offset)),
        _ => None,
    };
    contents.iter().filter_map(place).collect()
}

/// An entry can be proposed at one offset in two epochs, so any part that is whole explains it. One
/// that a trim has dropped at the head is not copied with the rest, and is lost with the head.
pub(super) fn parts_are_whole(history: &History, contents: &Contents, trims: &Trims) -> Verdict {
    let is_kept = |(offset, entry): &(Offset, EntryId)| {
        contents.get(offset).map(|content| *content == Content::Data(*entry))
    };
    let is_missing = |entry @ &(offset, id): &(Offset, EntryId)| {
        let streams = streams_of(history, Content::Data(id));
        is_kept(entry) == Some(false)
            && !trims.drop_entry(offset, streams, Counting::Begun(Moment::MAX))
    };
    let is_whole = |part: &&Part| part.may_be_damaged || !part.entries.iter().any(is_missing);
    let (whole, broken): (Vec<_>, Vec<_>) = history.parts.iter().partition(is_whole);
    let explained = BTreeSet::from_iter(whole.into_iter().flat_map(|part| &part.entries));
    for part in broken {
        let kept = part.entries.iter().filter(|entry| is_kept(entry) == Some(true));
        let kept = Vec::from_iter(kept.filter(|entry| !explained.contains(entry)));
        ensure!(kept.is_empty(), "the log has {kept:?}, and not all of {part:?}");
    }
    Ok(())
}

/// One that is settled as done counts as a read of its offset, which [`contents`] judges.
pub(super) fn agree_with_settlements(
    history: &History,
    contents: &Contents,
    trims: &Trims,
) -> Verdict {
    let places = places(contents);
    for op in &history.ops {
        let Call::Settle(entry) = op.call else { continue };
        match op.result {
            Some(Ok(Answer::Done)) => {
                ensure!(
                    !places.contains_key(&entry),
                    "the log has an entry that is not done: {op:?}"
                );
            }
            Some(Err(Error::OutcomeUnknown { .. })) => {
                ensure!(trims.any(Counting::Begun(op.ended)), "no trim explains {op:?}");
            }
            _ => {}
        }
    }
    Ok(())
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
