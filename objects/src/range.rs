//! Reading ranges of the ordered objects, in the order of their keys' own type.
//!
//! A tree is in the order of its keys' bytes. Where that is the type's order too, a range is a run
//! of the tree. Where it is not, every key is read, and those in the range are sorted.

use std::any::type_name;
use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::ops::{Bound, RangeBounds};

use milonga_runtime::{Error, Handle, Keys, Object, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::key::{self, ByteOrder};
use crate::tree::Tree;
use crate::value::{Key, Value};

/// How many entries a walk takes from each search of the tree.
const PAGE: usize = 256;

/// A view that is a [`Tree`].
pub(crate) trait Ordered: Object {
    fn tree(&self) -> &Tree;
}

/// A type of key that has ranges.
pub(crate) trait Sortable: Serialize + DeserializeOwned + PartialOrd {}

impl<K: Serialize + DeserializeOwned + PartialOrd> Sortable for K {}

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

    fn decode<K: Sortable>(&self) -> Result<(Bound<K>, Bound<K>), Error> {
        let decode = |bound: &Bound<Key>| match bound {
            Bound::Included(key) => key.decode().map(Bound::Included),
            Bound::Excluded(key) => key.decode().map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok((decode(&self.0)?, decode(&self.1)?))
    }

    pub(crate) fn contains<K: Sortable>(&self, key: &Key) -> bool {
        if ByteOrder::of::<K>() != ByteOrder::Certain
            && let (Ok(range), Ok(key)) = (self.decode::<K>(), key.decode::<K>())
            && key.partial_cmp(&key).is_some()
        {
            return range.contains(&key);
        }
        (self.0.as_ref(), self.1.as_ref()).contains(key)
    }

    /// Whether the tree's keys and the range's ends are in the order of their type.
    fn is_run_of<K: Sortable>(&self, tree: &Tree) -> bool {
        if ByteOrder::of::<K>() == ByteOrder::Certain {
            return true;
        }
        let is_in_place = |end: &Bound<Key>| {
            let (Bound::Included(end) | Bound::Excluded(end)) = end.as_ref().map(Key::as_ref)
            else {
                return true;
            };
            let above = tree.iter_from(end).find(|(key, _)| *key != end);
            tree.last_below(end).is_none_or(|below| key::agrees::<K>(below, end))
                && above.is_none_or(|(above, _)| key::agrees::<K>(end, above))
        };
        let id = foldhash::quality::FixedState::default().hash_one(type_name::<K>());
        self.has_ends_in_order::<K>()
            && tree.is_sorted_by(NonZeroU64::MIN | id, key::agrees::<K>)
            && is_in_place(&self.0)
            && is_in_place(&self.1)
    }

    /// Whether its two ends compare as their bytes do.
    fn has_ends_in_order<K: Sortable>(&self) -> bool {
        use Bound::{Excluded, Included};
        let (Included(start) | Excluded(start), Included(end) | Excluded(end)) = (&self.0, &self.1)
        else {
            return true;
        };
        start == end || key::agrees::<K>(start.min(end).as_ref(), start.max(end).as_ref())
    }

    /// The range's keys in order, for one that is no run of the tree.
    fn sort<K: Sortable>(&self, tree: &Tree) -> Result<Vec<Key>, Error> {
        let (range, mut found) = (self.decode::<K>()?, Vec::new());
        for (bytes, _) in tree.iter_from(&[]) {
            let key: K = key::decode(bytes)?;
            if key.partial_cmp(&key).is_none() {
                let name = type_name::<K>();
                return Err(Error::Decode(format!("a stored {name} has no place in their order")));
            }
            if range.contains(&key) {
                found.push((key, Key::from(bytes)));
            }
        }
        found.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        Ok(found.into_iter().map(|(_, bytes)| bytes).collect())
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

    fn first<O: Ordered>(&self, view: &O, limit: usize) -> Vec<(Key, Value)> {
        self.iter(view.tree()).take(limit).map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// The first entries of the range, in a view that has every key.
    pub(crate) fn select<K: Sortable, O: Ordered>(
        &self,
        view: &O,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        if self.is_run_of::<K>(view.tree()) {
            return Ok(self.first(view, limit));
        }
        let keys = self.sort::<K>(view.tree())?.into_iter().take(limit);
        Ok(keys.map(|key| entry(view, key)).collect())
    }

    /// A copy of a view that has the whole range.
    async fn view<K: Sortable, O: Ordered>(&self, object: &Handle<O>) -> Result<O, Error> {
        if ByteOrder::of::<K>() != ByteOrder::Doubtful {
            let part = object.read_keys(&self.keys(), O::clone).await?;
            if self.is_run_of::<K>(part.tree()) {
                return Ok(part);
            }
        }
        object.read(O::clone).await
    }

    /// The first entries of the range.
    pub(crate) async fn scan<K: Sortable, O: Ordered>(
        self,
        object: &Handle<O>,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        if ByteOrder::of::<K>() == ByteOrder::Certain {
            return object.read_keys(&self.keys(), |view| self.first(view, limit)).await;
        }
        // A copy, so that checking a large one holds up no update.
        self.select::<K, O>(&self.view::<K, O>(object).await?, limit)
    }

    /// Every entry of the range, from a copy of the tree as it is now.
    pub(crate) async fn walk<K: Sortable, O: Ordered>(
        mut self,
        object: &Handle<O>,
    ) -> Result<impl Iterator<Item = (Key, Value)> + use<K, O>, Error> {
        let view = self.view::<K, O>(object).await?;
        let mut sorted = match self.is_run_of::<K>(view.tree()) {
            true => None,
            false => Some(self.sort::<K>(view.tree())?.into_iter()),
        };
        let next_page = move || {
            let page = match &mut sorted {
                Some(keys) => keys.take(PAGE).map(|key| entry(&view, key)).collect(),
                None => self.first(&view, PAGE),
            };
            self.0 = Bound::Excluded(page.last()?.0.clone());
            Some(page)
        };
        Ok(std::iter::from_fn(next_page).flatten())
    }

    /// The first entries in a transaction.
    pub(crate) async fn scan_in<K: Sortable, O: Ordered>(
        self,
        transaction: &mut Transaction,
        object: &Handle<O>,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        let is_run = match ByteOrder::of::<K>() {
            ByteOrder::Certain => true,
            ByteOrder::Likely => match object.read_stale(O::clone) {
                Ok(view) => self.is_run_of::<K>(view.tree()),
                Err(_) => self.has_ends_in_order::<K>(),
            },
            // A key that is written meanwhile may be in the range, whatever its bytes are.
            ByteOrder::Doubtful => false,
        };
        if is_run {
            return self.scan_run_in(transaction, object, limit).await;
        }
        self.select::<K, O>(&transaction.read(object, &Keys::all(), O::clone).await?, limit)
    }

    /// It conflicts only with writes up to the last entry.
    async fn scan_run_in<O: Ordered>(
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

fn entry(view: &impl Ordered, key: Key) -> (Key, Value) {
    let value = view.tree().get(&key).expect("the key is from this tree").into();
    (key, value)
}
