//! Which connections watch which paths.

use std::collections::BTreeMap;
use std::ops::BitOr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use milonga_objects::namespace::parent;

use super::LinkId;
use crate::limits::MAX_WATCH_BYTES;
use crate::protocol::Event;

/// About what a watch takes besides its path.
const OVERHEAD: usize = 224;

/// Kinds of watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Kinds(u8);

impl Kinds {
    /// Once, on a node's creation, data or deletion.
    pub(super) const DATA: Self = Self(1);
    /// Once, on its children or its deletion.
    pub(super) const CHILDREN: Self = Self(2);
    /// Always, on all of those.
    pub(super) const PERSISTENT: Self = Self(4);
    /// Always, on the creation, data or deletion of the node and all below it.
    pub(super) const RECURSIVE: Self = Self(8);
    pub(super) const ALL: Self = Self(15);

    fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Default)]
struct Watcher {
    paths: HashSet<Arc<str>>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Watches {
    by_path: HashMap<Arc<str>, BTreeMap<LinkId, Kinds>>,
    by_link: HashMap<LinkId, Watcher>,
    /// How many are recursive. With none, an event need not look at its ancestors.
    recursive: usize,
}

impl Watches {
    /// Each connection's watches on one path count once.
    pub(crate) fn len(&self) -> usize {
        self.by_link.values().map(|watcher| watcher.paths.len()).sum()
    }

    /// Says whether the link is still within its limit.
    pub(super) fn add(&mut self, link: LinkId, path: &str, kind: Kinds) -> bool {
        let path =
            self.by_path.get_key_value(path).map_or_else(|| path.into(), |(it, _)| it.clone());
        let kinds = self.by_path.entry(path.clone()).or_default().entry(link).or_default();
        self.recursive += usize::from(kind == Kinds::RECURSIVE && !kinds.meets(kind));
        *kinds = *kinds | kind;
        let (watcher, bytes) = (self.by_link.entry(link).or_default(), path.len() + OVERHEAD);
        if watcher.paths.insert(path) {
            watcher.bytes += bytes;
        }
        watcher.bytes <= MAX_WATCH_BYTES
    }

    pub(super) fn has(&self, link: LinkId, path: &str, kinds: Kinds) -> bool {
        self.by_path.get(path).and_then(|links| links.get(&link)).is_some_and(|it| it.meets(kinds))
    }

    pub(super) fn remove(&mut self, link: LinkId, path: &str, unwanted: Kinds) {
        let Some(links) = self.by_path.get_mut(path) else { return };
        let Some(kinds) = links.get_mut(&link) else { return };
        self.recursive -= usize::from(Kinds(kinds.0 & unwanted.0).meets(Kinds::RECURSIVE));
        kinds.0 &= !unwanted.0;
        if *kinds != Kinds::default() {
            return;
        }
        links.remove(&link);
        if links.is_empty() {
            self.by_path.remove(path);
        }
        if let Some(watcher) = self.by_link.get_mut(&link) {
            watcher.paths.remove(path);
            watcher.bytes -= path.len() + OVERHEAD;
        }
    }

    pub(super) fn forget(&mut self, link: LinkId) {
        for path in self.by_link.remove(&link).unwrap_or_default().paths {
            self.remove(link, &path, Kinds::ALL);
        }
    }

    /// The links that are to hear of an event, each once. It uses up their one-time watches.
    pub(super) fn fire(&mut self, event: Event, path: &str) -> Vec<LinkId> {
        if self.by_path.is_empty() {
            return Vec::new();
        }
        let once = match event {
            Event::Created | Event::DataChanged => Kinds::DATA,
            Event::ChildrenChanged => Kinds::CHILDREN,
            Event::Deleted => Kinds::DATA | Kinds::CHILDREN,
        };
        let mut links = Vec::from_iter(self.watching(path, once | Kinds::PERSISTENT));
        links.iter().for_each(|link| self.remove(*link, path, once));
        if self.recursive > 0 && event != Event::ChildrenChanged {
            let lineage = std::iter::successors(Some(path), |at| (*at != "/").then(|| parent(at)));
            links.extend(lineage.flat_map(|path| self.watching(path, Kinds::RECURSIVE)));
            links.sort_unstable();
            links.dedup();
        }
        links
    }

    fn watching(&self, path: &str, wanted: Kinds) -> impl Iterator<Item = LinkId> {
        let links = self.by_path.get(path).into_iter().flatten();
        links.filter(move |(_, kinds)| kinds.meets(wanted)).map(|(link, _)| *link)
    }
}
