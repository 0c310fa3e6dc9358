//! Reading ranges of the ordered objects.

use std::ops::{Bound, RangeBounds};

use milonga_runtime::{Error, Handle, Keys, Object, Transaction};
use serde::Serialize;

use crate::tree::Tree;
use crate::value::{Key, Value};

/// How many entries a walk takes from each search of the tree.
const PAGE: usize = 256;

/// A view that is a [`Tree`].
pub(crate) trait Ordered: Object {
    fn tree(&self) -> &Tree;
}

/// A range of encoded keys.
#[derive(Debug)]
pub(crate) struct Range(Bound<Key>, Bound<Key>);

impl Range {
    pub(crate) fn encode<K: Serialize>(range: impl RangeBounds<K>) -> Result<Self, Error> {
        let encode = |bound: Bound<&K>| match bound {
            Bound::Included(key) => Key::encode(key).map(Bound::Included),
            Bound::Excluded(key) => Key::encode(key).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok(Self(encode(range.start_bound())?, encode(range.end_bound())?))
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        (self.0.as_ref(), self.1.as_ref()).contains(key)
    }

    fn keys(&self) -> Keys {
        Keys::range::<Key>((self.0.as_ref(), self.1.as_ref()))
    }

    /// It is empty if its ends are the wrong way round.
    fn iter<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let (start, end) = (self.0.as_ref().map(Key::as_ref), self.1.as_ref().map(Key::as_ref));
        let first = if let Bound::Included(key) | Bound::Excluded(key) = start { key } else { &[] };
        let entries =
            tree.iter_from(first).skip_while(move |(key, _)| start == Bound::Excluded(key));
        entries.take_while(move |(key, _)| RangeBounds::<[u8]>::contains(&(start, end), *key))
    }

    pub(crate) fn first<O: Ordered>(&self, view: &O, limit: usize) -> Vec<(Key, Value)> {
        self.iter(view.tree()).take(limit).map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// The first entries of the range.
    pub(crate) async fn scan<O: Ordered>(
        self,
        object: &Handle<O>,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        object.read_keys(&self.keys(), |view| self.first(view, limit)).await
    }

    /// Every entry of the range, from a copy of the tree as it is now.
    pub(crate) async fn walk<O: Ordered>(
        mut self,
        object: &Handle<O>,
    ) -> Result<impl Iterator<Item = (Key, Value)> + use<O>, Error> {
        let view = object.read_keys(&self.keys(), O::clone).await?;
        let next_page = move || {
            let page = self.first(&view, PAGE);
            self.0 = Bound::Excluded(page.last()?.0.clone());
            Some(page)
        };
        Ok(std::iter::from_fn(next_page).flatten())
    }

    /// The first entries in a transaction, which conflicts only with writes up to the last of them.
    pub(crate) async fn scan_in<O: Ordered>(
        mut self,
        transaction: &mut Transaction,
        object: &Handle<O>,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        let mut found = Vec::new();
        // The keys of a read are named before it is made, so a peek guesses how far to go. A remote
        // view is not worth asking twice.
        let is_hosted = object.read_stale(|_| ()).is_ok();
        let mut reach = limit;
        while found.len() < limit {
            let peek =
                |view: &O| self.iter(view.tree()).nth(reach - 1).map(|(key, _)| Key::from(key));
            let last = match is_hosted && limit < usize::MAX {
                true => transaction.read_without_pending(object, &Keys::none(), peek).await?,
                false => None,
            };
            let part = Self(self.0, last.clone().map_or(self.1.clone(), Bound::Included));
            let wanted = limit - found.len();
            found.extend(
                transaction.read(object, &part.keys(), |view| part.first(view, wanted)).await?,
            );
            let Some(last) = last else { break };
            (self.0, reach) = (Bound::Excluded(last), reach.saturating_mul(2));
        }
        Ok(found)
    }
}
