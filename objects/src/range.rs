//! Reading ranges of the ordered objects, in the order of their keys' own type.
//!
//! A tree is in the order of its keys' bytes. Where that is the type's order too, a range is a run
//! of the tree. Where it is not, every key is read, and those in the range are sorted. A prefix is
//! always a run, so then only its keys are.

use std::any::type_name;
use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::ops::{Bound, RangeBounds};

use milonga_runtime::{Error, Handle, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::key::{self, ByteOrder};
use crate::run::{Ordered, Run};
use crate::tree::Tree;
use crate::value::{Key, Value};

/// How many entries a walk takes from each search of the tree.
const PAGE: usize = 256;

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
    let (ranges, key) = (range.decode::<K>().ok()?, key.decode::<K>().ok()?);
    key.partial_cmp(&key).map(|_| ranges.iter().all(|range| range.contains(&key)))
}

fn sort<K: Sortable>(range: &Range, tree: &Tree) -> Result<Vec<Key>, Error> {
    let (ranges, mut found) = (range.decode::<K>()?, Vec::new());
    for (bytes, _) in range.prefix.iter(tree) {
        let key: K = key::decode(bytes)?;
        if key.partial_cmp(&key).is_none() {
            let name = type_name::<K>();
            return Err(Error::Decode(format!("a stored {name} has no place in their order")));
        }
        if ranges.iter().all(|range| range.contains(&key)) {
            found.push((key, Key::from(bytes)));
        }
    }
    found.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    if range.prefix.reverse {
        found.reverse();
    }
    Ok(found.into_iter().map(|(_, bytes)| bytes).collect())
}

type Bounds<K> = (Bound<K>, Bound<K>);

/// A [`Scan`](crate::Scan) of encoded keys.
#[derive(Clone, Debug)]
pub(crate) struct Range {
    start: Bound<Key>,
    end: Bound<Key>,
    /// The keys that have the prefix, which is all if there is none, and the direction.
    prefix: Run,
    /// The last key that was read.
    last: Option<Key>,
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
        Ok(Self { start, end, prefix: Run::all(), last: None, order: KeyOrder::of::<K>() })
    }

    pub(crate) fn prefixed<K: Sortable>(prefix: &Key) -> Self {
        let (start, end) = key::starting_with(prefix.as_ref());
        let (prefix, order) = (Run { start, end, reverse: false }, KeyOrder::of::<K>());
        Self { start: Bound::Unbounded, end: Bound::Unbounded, prefix, last: None, order }
    }

    pub(crate) fn reversed(mut self) -> Self {
        self.prefix.reverse ^= true;
        self
    }

    pub(crate) fn resume_after(&mut self, last: Key) {
        self.last = Some(last);
    }

    /// Its bounds, and those of what is still to be read.
    fn decode<K: Sortable>(&self) -> Result<[Bounds<K>; 2], Error> {
        let decode = |bound: Bound<&Key>| match bound {
            Bound::Included(key) => key.decode().map(Bound::Included),
            Bound::Excluded(key) => key.decode().map(Bound::Excluded),
            Bound::Unbounded => Ok(Bound::Unbounded),
        };
        let last = decode(self.last.as_ref().map_or(Bound::Unbounded, Bound::Excluded))?;
        let rest = match self.prefix.reverse {
            true => (Bound::Unbounded, last),
            false => (last, Bound::Unbounded),
        };
        Ok([(decode(self.start.as_ref())?, decode(self.end.as_ref())?), rest])
    }

    /// What is still to be read, if keys are in the order of their bytes.
    fn run(&self) -> Run {
        let mut run = self.prefix.clone();
        match self.start.as_ref().map(Key::as_ref) {
            Bound::Included(start) => run.raise_start(start.into()),
            Bound::Excluded(start) => run.raise_start(key::past(start)),
            Bound::Unbounded => {}
        }
        match self.end.as_ref().map(Key::as_ref) {
            Bound::Included(end) => run.lower_end(key::past(end)),
            Bound::Excluded(end) => run.lower_end(end.into()),
            Bound::Unbounded => {}
        }
        if let Some(last) = &self.last {
            run.skip_past(last.as_ref());
        }
        run
    }

    /// The same, unless the type gives cause to doubt that they are.
    pub(crate) fn as_bytes(&self) -> Option<Run> {
        (self.order.bytes != ByteOrder::Doubtful).then(|| self.run())
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        if self.order.bytes != ByteOrder::Certain
            && let Some(is_within) = (self.order.contains)(self, key)
        {
            return is_within && self.prefix.span().contains(key.as_ref());
        }
        self.run().span().contains(key.as_ref())
    }

    /// The keys that bound it.
    fn ends(&self) -> impl Iterator<Item = &[u8]> {
        let bounds = [&self.start, &self.end].into_iter().filter_map(|bound| match bound {
            Bound::Included(key) | Bound::Excluded(key) => Some(key),
            Bound::Unbounded => None,
        });
        bounds.chain(&self.last).map(Key::as_ref)
    }

    /// Whether the tree's keys and the range's ends are in the order of their type.
    fn is_run_of(&self, tree: &Tree) -> bool {
        let KeyOrder { type_name, bytes, agrees, .. } = self.order;
        if bytes == ByteOrder::Certain {
            return true;
        }
        let is_in_place = |end: &[u8]| {
            let above = tree.iter_from(end).find(|(key, _)| *key != end);
            tree.last_below(end).is_none_or(|below| agrees(below, end))
                && above.is_none_or(|(above, _)| agrees(end, above))
        };
        let id = foldhash::quality::FixedState::default().hash_one(type_name);
        self.has_ends_in_order()
            && tree.is_sorted_by(NonZeroU64::MIN | id, agrees)
            && self.ends().all(is_in_place)
    }

    /// Whether its ends compare as their bytes do.
    fn has_ends_in_order(&self) -> bool {
        self.ends().all(|low| self.ends().all(|high| low >= high || (self.order.agrees)(low, high)))
    }

    /// The first entries of the range, in a tree that has every key of its prefix.
    pub(crate) fn select(&self, tree: &Tree, limit: usize) -> Result<Vec<(Key, Value)>, Error> {
        if self.is_run_of(tree) {
            return Ok(self.run().first(tree, limit));
        }
        let keys = (self.order.sort)(self, tree)?.into_iter().take(limit);
        Ok(keys.map(|key| entry(tree, key)).collect())
    }

    /// A copy of a view that has the first entries, so that checking a large one holds up no update.
    async fn view<O: Ordered>(&self, object: &Handle<O>, limit: usize) -> Result<O, Error> {
        if let Some(run) = self.as_bytes() {
            let part = run.view(object, limit).await?;
            if self.is_run_of(part.tree()) {
                return Ok(part);
            }
        }
        self.prefix.view(object, usize::MAX).await
    }

    /// The first entries of the range.
    pub(crate) async fn scan<O: Ordered>(
        &self,
        object: &Handle<O>,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        self.select(self.view(object, limit).await?.tree(), limit)
    }

    /// Every entry of the range, from a copy of the tree as it is now.
    pub(crate) async fn walk<O: Ordered>(
        self,
        object: &Handle<O>,
    ) -> Result<impl Iterator<Item = (Key, Value)> + use<O>, Error> {
        let (view, mut rest) = (self.view(object, usize::MAX).await?, self.run());
        let mut sorted = match self.is_run_of(view.tree()) {
            true => None,
            false => Some((self.order.sort)(&self, view.tree())?.into_iter()),
        };
        let next_page = move || {
            let page = match &mut sorted {
                Some(keys) => keys.take(PAGE).map(|key| entry(view.tree(), key)).collect(),
                None => rest.first(view.tree(), PAGE),
            };
            rest.skip_past(page.last()?.0.as_ref());
            Some(page)
        };
        Ok(std::iter::from_fn(next_page).flatten())
    }

    /// The first entries in a transaction.
    pub(crate) async fn scan_in<O: Ordered>(
        &self,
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
            return self.run().read_in(transaction, object, limit).await;
        }
        self.select(self.prefix.view_in(transaction, object).await?.tree(), limit)
    }
}

fn entry(tree: &Tree, key: Key) -> (Key, Value) {
    let value = tree.get(&key).expect("the key is from this tree").into();
    (key, value)
}
