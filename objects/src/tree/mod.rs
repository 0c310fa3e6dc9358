//! An ordered map of bytes to bytes, whose clones cost nothing.
//!
//! A checkpoint serializes a clone while updates go on, so the tree is copy-on-write. Playback is
//! bound by cache misses, so leaves hold their keys and values in place: a lookup touches two or
//! three lines of memory that are not already cached, and an overwrite allocates nothing.

mod floors;
mod leaf;
mod node;
mod order;
mod order_cache;
mod prefetch;
mod reverse;
#[cfg(test)]
mod tests;

use std::fmt;

use milonga_runtime::{Keys, Page, Span};
use serde::de::{MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::leaf::Leaf;
use self::node::Subtree;
use self::reverse::ReverseIter;
use crate::value::{Blob, Key, Value};

/// What the lengths of a short key and its value take when they are stored.
const ENTRY_OVERHEAD: usize = 4;
const ALL: Span<'static> = Span::Range(&[], None);

#[derive(Clone, Default)]
pub(crate) struct Tree {
    root: Subtree,
    len: usize,
    /// Of all its keys and values.
    bytes: usize,
}

impl Tree {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// About the bytes that it takes in a checkpoint.
    pub(crate) fn weight(&self) -> u64 {
        (self.bytes + self.len * ENTRY_OVERHEAD) as u64
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&[u8]> {
        let leaf = self.root.leaf_of(key.as_ref());
        leaf.prefetch();
        leaf.get(key.as_ref())
    }

    pub(crate) fn contains_key(&self, key: &Key) -> bool {
        self.get(key).is_some()
    }

    /// Says whether the key is new.
    pub(crate) fn insert(&mut self, key: &[u8], value: &[u8]) -> bool {
        let old = self.root.insert(key, value);
        if self.root.is_overfull() {
            let (floor, later) = self.root.split();
            self.root = Subtree::branch(vec![floor], vec![std::mem::take(&mut self.root), later]);
        }
        self.len += usize::from(old.is_none());
        self.bytes = self.bytes + key.len() + value.len() - old.map_or(0, |old| key.len() + old);
        old.is_none()
    }

    /// Says whether the key was there.
    pub(crate) fn remove(&mut self, key: &[u8]) -> bool {
        let Some(old) = self.root.remove(key) else { return false };
        while let Subtree::Branch(root) = &self.root
            && root.children.len() <= 1
        {
            self.root = root.children.first().cloned().unwrap_or_default();
        }
        (self.len, self.bytes) = (self.len - 1, self.bytes - key.len() - old);
        true
    }

    /// The keys from `first` on, with their values.
    pub(crate) fn iter_from(&self, first: &[u8]) -> Iter<'_> {
        let mut path = Vec::new();
        let leaf = descend(&self.root, first, &mut path);
        Iter { path, leaf, index: leaf.rank(first) }
    }

    /// The keys of a span with their values, from the lowest or from the highest.
    pub(crate) fn iter_in<'a>(
        &'a self,
        span: Span<'a>,
        reverse: bool,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let (rising, falling) = match span {
            Span::Range(_, end) if reverse => (None, Some(ReverseIter::below(&self.root, end))),
            Span::Key(first) | Span::Range(first, _) => (Some(self.iter_from(first)), None),
        };
        let entries = rising.into_iter().flatten().chain(falling.into_iter().flatten());
        entries.take_while(move |(key, _)| span.contains(key))
    }

    /// The highest key that is lower than this one.
    pub(crate) fn last_below(&self, key: &[u8]) -> Option<&[u8]> {
        ReverseIter::below(&self.root, Some(key)).next().map(|(key, _)| key)
    }

    /// The entries that `keys` cover.
    pub(crate) fn slice(&self, keys: &Keys) -> Self {
        self.page(keys, Page::WHOLE)
    }

    /// At least a page of the entries of each span.
    pub(crate) fn page(&self, keys: &Keys, page: Page) -> Self {
        if page.limit >= self.len && keys.spans().any(|span| span == ALL) {
            return self.clone();
        }
        let mut part = Self::default();
        let is_done =
            self.visit_pages(keys.spans(), page, |key, value| _ = part.insert(key, value));
        if is_done { part } else { self.clone() }
    }

    /// Visits a page of each span. It gives up, and says false, if they overlap so much that the
    /// whole tree would be less.
    #[must_use]
    pub(crate) fn visit_pages<'a>(
        &'a self,
        spans: impl Iterator<Item = Span<'a>>,
        page: Page,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> bool {
        let mut entries = spans.flat_map(|span| self.iter_in(span, page.reverse).take(page.limit));
        entries.by_ref().take(2 * self.len).for_each(|(key, value)| visit(key, value));
        entries.next().is_none()
    }
}

/// The nodes that are still to be visited, on each level above a leaf.
type Path<'a> = Vec<std::slice::Iter<'a, Subtree>>;

fn descend<'a>(mut node: &'a Subtree, key: &[u8], path: &mut Path<'a>) -> &'a Leaf {
    loop {
        match node {
            Subtree::Leaf(leaf) => return leaf,
            Subtree::Branch(branch) => {
                let index = branch.route(key);
                path.push(branch.children[index + 1..].iter());
                node = &branch.children[index];
            }
        }
    }
}

pub(crate) struct Iter<'a> {
    path: Path<'a>,
    leaf: &'a Leaf,
    index: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        while self.index == self.leaf.len() {
            match self.path.last_mut()?.next() {
                // Every floor is above some key, so the empty key leads to the first leaf.
                Some(node) => (self.leaf, self.index) = (descend(node, &[], &mut self.path), 0),
                None => drop(self.path.pop()),
            }
        }
        self.index += 1;
        Some((self.leaf.key(self.index - 1), self.leaf.value(self.index - 1)))
    }
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.len))?;
        self.iter_from(&[])
            .try_for_each(|(key, value)| map.serialize_entry(&Blob(key), &Blob(value)))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Tree {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of bytes to bytes")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Key, Value>()? {
            self.insert(key.as_ref(), value.as_ref());
        }
        Ok(self)
    }
}
