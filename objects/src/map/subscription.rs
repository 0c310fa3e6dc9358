//! Following the changes to some keys of a map, as they are played or from its history.

use std::marker::PhantomData;

use milonga_runtime::{Change, Committed, Error, Feed, FeedPosition, Offset, Subscription};
use serde::de::DeserializeOwned;

use super::view::{Effect, MapView};
use crate::range::Range;

/// A change to a [`Map`](crate::Map).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MapChange<K, V> {
    /// A key was set.
    Put(K, V),
    /// A key that was there was removed.
    Removed(K),
    /// Every key was removed.
    Cleared,
}

impl<K: DeserializeOwned, V: DeserializeOwned> MapChange<K, V> {
    /// What an update did to the range, if anything.
    fn of(applied: &Change<MapView>, range: &Range) -> Result<Option<Self>, Error> {
        Ok(Some(match applied.update.0.effect() {
            _ if !applied.output => return Ok(None),
            Effect::Put(key, value) if range.contains(key) => {
                Self::Put(key.decode()?, value.decode()?)
            }
            Effect::Remove(key) if range.contains(key) => Self::Removed(key.decode()?),
            Effect::Clear => Self::Cleared,
            _ => return Ok(None),
        }))
    }
}

/// The changes to a range of a [`Map`](crate::Map), in order.
#[derive(Debug)]
pub struct MapSubscription<K, V> {
    updates: Subscription<MapView>,
    range: Range,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: DeserializeOwned, V: DeserializeOwned> MapSubscription<K, V> {
    pub(super) fn new(updates: Subscription<MapView>, range: Range) -> Self {
        Self { updates, range, types: PhantomData }
    }

    /// Waits for the next change, and gives it with the offset of its entry. It fails as
    /// [`Subscription::next`] does.
    pub async fn next(&mut self) -> Result<(Offset, MapChange<K, V>), Error> {
        loop {
            let applied = self.updates.next().await?;
            if let Some(change) = MapChange::of(&applied, &self.range)? {
                return Ok((applied.place.offset(), change));
            }
        }
    }
}

/// What one transaction, or one update outside any, did to a [`Map`](crate::Map).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MapCommit<K, V> {
    /// The changes, in order. There is at least one.
    pub changes: Vec<MapChange<K, V>>,
    /// The offset of its entry, which other commits may share.
    pub offset: Offset,
    /// A feed from here starts with the next commit.
    pub resume: FeedPosition,
}

/// The commits that change some keys of a [`Map`](crate::Map), in order, from any position in its
/// history.
pub struct MapFeed<K, V> {
    commits: Feed<MapView>,
    range: Range,
    position: FeedPosition,
    /// The commit at `position`, while it cannot be decoded.
    held: Option<Committed<MapView>>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: DeserializeOwned, V: DeserializeOwned> MapFeed<K, V> {
    pub(super) fn new(commits: Feed<MapView>, range: Range, position: FeedPosition) -> Self {
        Self { commits, range, position, held: None, types: PhantomData }
    }

    /// Waits for the next commit. It never skips one: it fails with [`Error::Forgotten`] if that
    /// history is gone, and goes on failing at a change that it cannot decode.
    pub async fn next(&mut self) -> Result<MapCommit<K, V>, Error> {
        loop {
            let commit = match &mut self.held {
                Some(commit) => commit,
                empty => empty.insert(self.commits.next().await?),
            };
            let changes = commit.changes.iter().map(|change| MapChange::of(change, &self.range));
            let changes: Vec<_> =
                changes.filter_map(Result::transpose).collect::<Result<_, _>>()?;
            let offset = commit.changes.first().map(|change| change.place.offset());
            (self.position, self.held) = (commit.resume, None);
            if let Some(offset) = offset.filter(|_| !changes.is_empty()) {
                return Ok(MapCommit { changes, offset, resume: self.position });
            }
        }
    }

    /// Where to resume, past all that [`MapFeed::next`] has given or passed over. Store it now and
    /// then if the feed's keys seldom change, so that the map does not forget the position.
    pub fn position(&self) -> FeedPosition {
        self.position
    }
}

impl<K, V> std::fmt::Debug for MapFeed<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MapFeed").field("position", &self.position).finish_non_exhaustive()
    }
}
