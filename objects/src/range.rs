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

/// The order of a type of key, without the type, so that reading a range is compiled once for all.
#[derive(Clone, Copy, Debug)]
struct KeyOrder {
    type_name: &'static str,
    bytes: ByteOrder,
    /// [`key::agrees`].
    agrees: fn(&[u8], &[u8]) -> bool,
    /// Whether a range has a key, unless the type cannot tell.
    contains: fn(&Range, &Key) -> Option<bool>,
    /// A range's keys in order, for one that is no run of the tree.
    sort: fn(&Range, &Tree) -> Result<Vec<Key>, Error>,
}

impl KeyOrder {
    fn of<K: Sortable>() -> Self {
        Self {
            type_name: type_name::<K>(),
            bytes: ByteOrder::of::<K>(),
            agrees: key::agrees::<K>,
            contains: contains::<K>,
            sort: sort::<K>,
        }
    }
}

fn contains<K: Sortable>(range: &Range, key: &Key) -> Option<bool> {
    let (range, key) = (range.decode::<K>().ok()?, key.decode::<K>().ok()?);
    key.partial_cmp(&key).map(|_| range.contains(&key))
}

fn sort<K: Sortable>(range: &Range, tree: &Tree) -> Result<Vec<Key>, Error> {
    let (range, mut found) = (range.decode::<K>()?, Vec::new());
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

/// A range of encoded keys.
#[derive(Debug)]
pub(crate) struct Range {
    start: Bound<Key>,
    end: Bound<Key>,
    order: KeyOrder,
}

impl Range {
    pub(crate) fn encode<K: Sortable>(range: impl RangeBounds<K>) -> Result<Self, Error> {
        let encode = |bound: Bound<&K>| match bound {
            Bound::Included(key) => Key::encode(key).map(Bound::Included),
            Bound::Excluded(key) => Key::encode(key).map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        let (start, end) = (encode(range.start_bound())?, encode(range.end_bound())?);
        Ok(Self { start, end, order: KeyOrder::of::<K>() })
    }

    fn decode<K: Sortable>(&self) -> Result<(Bound<K>, Bound<K>), Error> {
        let decode = |bound: &Bound<Key>| match bound {
            Bound::Included(key) => key.decode().map(Bound::Included),
            Bound::Excluded(key) => key.decode().map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        Ok((decode(&self.start)?, decode(&self.end)?))
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        if self.order.bytes != ByteOrder::Certain
            && let Some(is_within) = (self.order.contains)(self, key)
        {
            return is_within;
        }
        (self.start.as_ref(), self.end.as_ref()).contains(key)
    }

    /// Whether the tree's keys and the range's ends are in the order of their type.
    fn is_run_of(&self, tree: &Tree) -> bool {
        let KeyOrder { type_name, bytes, agrees, .. } = self.order;
        if bytes == ByteOrder::Certain {
            return true;
        }
        let is_in_place = |end: &Bound<Key>| {
            let (Bound::Included(end) | Bound::Excluded(end)) = end.as_ref().map(Key::as_ref)
            else {
                return true;
            };
            let above = tree.iter_from(end).find(|(key, _)| *key != end);
            tree.last_below(end).is_none_or(|below| agrees(below, end))
                && above.is_none_or(|(above, _)| agrees(end, above))
        };
        let id = foldhash::quality::FixedState::default().hash_one(type_name);
        self.has_ends_in_order()
            && tree.is_sorted_by(NonZeroU64::MIN | id, agrees)
            && is_in_place(&self.start)
            && is_in_place(&self.end)
    }

    /// Whether its two ends compare as their bytes do.
    fn has_ends_in_order(&self) -> bool {
        use Bound::{Excluded, Included};
        let (Included(start) | Excluded(start), Included(end) | Excluded(end)) =
            (&self.start, &self.end)
        else {
            return true;
        };
        start == end || (self.order.agrees)(start.min(end).as_ref(), start.max(end).as_ref())
    }

    fn keys(&self) -> Keys {
        Keys::range::<Key>((self.start.as_ref(), self.end.as_ref()))
    }

    /// It is empty if its ends are the wrong way round.
    fn iter<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let (start, end) =
            (self.start.as_ref().map(Key::as_ref), self.end.as_ref().map(Key::as_ref));
        let first = if let Bound::Included(key) | Bound::Excluded(key) = start { key } else { &[] };
        let entries =
            tree.iter_from(first).skip_while(move |(key, _)| start == Bound::Excluded(key));
        entries.take_while(move |(key, _)| RangeBounds::<[u8]>::contains(&(start, end), *key))
    }

    fn first(&self, tree: &Tree, limit: usize) -> Vec<(Key, Value)> {
        self.iter(tree).take(limit).map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// The first entries of the range, in a tree that has every key.
    pub(crate) fn select(&self, tree: &Tree, limit: usize) -> Result<Vec<(Key, Value)>, Error> {
        if self.is_run_of(tree) {
            return Ok(self.first(tree, limit));
        }
        let keys = (self.order.sort)(self, tree)?.into_iter().take(limit);
        Ok(keys.map(|key| entry(tree, key)).collect())
    }

    /// A copy of a view that has the whole range.
    async fn view<O: Ordered>(&self, object: &Handle<O>) -> Result<O, Error> {
        if self.order.bytes != ByteOrder::Doubtful {
            let part = object.read_keys(&self.keys(), O::clone).await?;
            if self.is_run_of(part.tree()) {
                return Ok(part);
            }
        }
        object.read(O::clone).await
    }

    /// The first entries of the range.
    pub(crate) async fn scan<O: Ordered>(
        self,
        object: &Handle<O>,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        if self.order.bytes == ByteOrder::Certain {
            return object.read_keys(&self.keys(), |view| self.first(view.tree(), limit)).await;
        }
        // A copy, so that checking a large one holds up no update.
        self.select(self.view(object).await?.tree(), limit)
    }

    /// Every entry of the range, from a copy of the tree as it is now.
    pub(crate) async fn walk<O: Ordered>(
        mut self,
        object: &Handle<O>,
    ) -> Result<impl Iterator<Item = (Key, Value)> + use<O>, Error> {
        let view = self.view(object).await?;
        let mut sorted = match self.is_run_of(view.tree()) {
            true => None,
            false => Some((self.order.sort)(&self, view.tree())?.into_iter()),
        };
        let next_page = move || {
            let page = match &mut sorted {
                Some(keys) => keys.take(PAGE).map(|key| entry(view.tree(), key)).collect(),
                None => self.first(view.tree(), PAGE),
            };
            self.start = Bound::Excluded(page.last()?.0.clone());
            Some(page)
        };
        Ok(std::iter::from_fn(next_page).flatten())
    }

    /// The first entries in a transaction.
    pub(crate) async fn scan_in<O: Ordered>(
        self,
        transaction: &mut Transaction,
        object: &Handle<O>,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        let is_run = match self.order.bytes {
            ByteOrder::Certain => true,
            ByteOrder::Likely => match object.read_stale(O::clone) {
                Ok(view) => self.is_run_of(view.tree()),
                Err(_) => self.has_ends_in_order(),
            },
            // A key that is written meanwhile may be in the range, whatever its bytes are.
            ByteOrder::Doubtful => false,
        };
        if is_run {
            return self.scan_run_in(transaction, object, limit).await;
        }
        self.select(transaction.read(object, &Keys::all(), O::clone).await?.tree(), limit)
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
            let part = Self {
                start: self.start,
                end: last.clone().map_or(self.end.clone(), Bound::Included),
                order: self.order,
            };
            let wanted = limit - found.len();
            found.extend(
                transaction
                    .read(object, &part.keys(), |view| part.first(view.tree(), wanted))
                    .await?,
            );
            let Some(last) = last else { break };
            (self.start, reach) = (Bound::Excluded(last), reach.saturating_mul(2));
        }
        Ok(found)
    }
}

fn entry(tree: &Tree, key: Key) -> (Key, Value) {
    let value = tree.get(&key).expect("the key is from this tree").into();
    (key, value)
}
