//! The table of consumers.
//!
//! A key is a stream's id and a consumer's name. Its value is the offset that the consumer reads
//! from next, and the stream's name if that is known.

use milonga_runtime::client::StreamId;
use milonga_runtime::{Class, Error, Keys, Object, Offset, Place};
use serde::{Deserialize, Serialize};

use super::Streams;
use crate::tree::Tree;
use crate::value::Key;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PositionsView(Tree);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PositionUpdate(pub(super) Key, pub(super) Step);

/// Only the first does anything to a consumer that is not there, and nothing to one that is.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Step {
    Create {
        next: Offset,
        stream_name: String,
    },
    Seek(Offset),
    /// Unless it is further already.
    Advance(Offset),
    /// From the first offset to the second, if it is at the first.
    Swap(Offset, Offset),
    Delete,
}

/// What an update found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    At(Offset),
    Nothing,
    /// Nothing, and no room for the consumer that it would have created.
    AtLimit,
}

pub(super) struct Row<'a> {
    pub(super) stream: StreamId,
    pub(super) stream_name: Option<&'a str>,
    pub(super) name: &'a str,
    pub(super) next: Offset,
}

pub(super) fn key(stream: StreamId, name: &str) -> Key {
    Key::from(&[&stream.to_bytes()[..], name.as_bytes()].concat()[..])
}

fn split(value: &[u8]) -> Option<(Offset, &[u8])> {
    let (next, stream_name) = value.split_first_chunk()?;
    Some((Offset(u64::from_be_bytes(*next)), stream_name))
}

fn join(next: Offset, stream_name: &[u8]) -> Vec<u8> {
    [&next.0.to_be_bytes(), stream_name].concat()
}

fn row<'a>((key, value): (&'a [u8], &'a [u8])) -> Option<Row<'a>> {
    let ((stream, name), (next, stream_name)) = (key.split_first_chunk()?, split(value)?);
    let (name, stream_name) = (str::from_utf8(name).ok()?, str::from_utf8(stream_name).ok()?);
    let stream_name = Some(stream_name).filter(|it| !it.is_empty());
    Some(Row { stream: StreamId::from_bytes(*stream), stream_name, name, next })
}

impl PositionsView {
    pub(super) fn next_of(&self, consumer: &Key) -> Option<Offset> {
        Some(split(self.0.get(consumer)?)?.0)
    }

    /// By stream, and then by name.
    pub(super) fn rows(&self) -> impl Iterator<Item = Result<Row<'_>, Error>> {
        let malformed = || Error::Decode("a consumer's position".into());
        self.0.iter_from(&[]).map(move |entry| row(entry).ok_or_else(malformed))
    }

    fn create(&mut self, key: &Key, step: Step) -> Found {
        let Step::Create { next, stream_name } = step else { return Found::Nothing };
        if self.0.len() >= Streams::MAX_CONSUMERS {
            return Found::AtLimit;
        }
        self.0.insert(key.as_ref(), &join(next, stream_name.as_bytes()));
        Found::Nothing
    }
}

impl Object for PositionsView {
    const KIND: &str = "consumer table";
    const READS_BACK: bool = true;
    const CREATION: Class = Class::Frees;
    type Update = PositionUpdate;
    type Output = Found;

    fn apply(&mut self, PositionUpdate(key, step): PositionUpdate, _: Place) -> Found {
        let Some((before, stream_name)) = self.0.get(&key).and_then(split) else {
            return self.create(&key, step);
        };
        let after = match step {
            Step::Seek(next) => Some(next),
            Step::Advance(next) => Some(next.max(before)),
            Step::Swap(expected, next) if expected == before => Some(next),
            Step::Swap(..) | Step::Create { .. } => Some(before),
            Step::Delete => None,
        };
        match after.map(|next| join(next, stream_name)) {
            Some(value) => self.0.insert(key.as_ref(), &value),
            None => self.0.remove(key.as_ref()),
        };
        Found::At(before)
    }

    fn keys(PositionUpdate(key, _): &PositionUpdate) -> Keys {
        Keys::one(key)
    }

    fn class(_: &PositionUpdate) -> Class {
        Class::Frees
    }

    fn weight(&self) -> Option<u64> {
        Some(self.0.weight())
    }

    fn slice(&self, keys: &Keys) -> Self {
        Self(self.0.slice(keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(view: &mut PositionsView, consumer: usize, step: Step) -> Found {
        let key = key(StreamId::named("s"), &consumer.to_string());
        view.apply(PositionUpdate(key, step), Place::PENDING)
    }

    fn create(next: u64) -> Step {
        Step::Create { next: Offset(next), stream_name: "s".into() }
    }

    #[test]
    fn each_step_moves_a_consumer_only_as_it_may() {
        let mut view = PositionsView::default();
        for (step, after) in [
            (Step::Seek(Offset(9)), None),
            (create(3), Some(3)),
            (create(0), Some(3)),
            (Step::Advance(Offset(2)), Some(3)),
            (Step::Advance(Offset(5)), Some(5)),
            (Step::Swap(Offset(3), Offset(7)), Some(5)),
            (Step::Swap(Offset(5), Offset(7)), Some(7)),
            (Step::Seek(Offset(1)), Some(1)),
            (Step::Delete, None),
            (Step::Advance(Offset(9)), None),
        ] {
            apply(&mut view, 0, step);
            let row = view.rows().next().map(Result::unwrap);
            let row = row.map(|row| (row.stream_name, row.name, row.next.0));
            assert_eq!(row, after.map(|next| (Some("s"), "0", next)));
        }
    }

    #[test]
    fn at_its_limit_the_table_takes_no_new_consumer_until_one_is_deleted() {
        let (mut view, one_more) = (PositionsView::default(), Streams::MAX_CONSUMERS);
        assert!((0..one_more).all(|it| apply(&mut view, it, create(1)) == Found::Nothing));
        assert_eq!(apply(&mut view, one_more, create(1)), Found::AtLimit);
        assert_eq!(apply(&mut view, 0, Step::Delete), Found::At(Offset(1)));
        assert_eq!(apply(&mut view, one_more, create(1)), Found::Nothing);
    }
}
