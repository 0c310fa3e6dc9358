//! Which connections watch which paths.

use std::collections::BTreeMap;
use std::ops::BitOr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use milonga_objects::namespace::parent;

use super::cnxn::CnxnId;
use crate::limits::MAX_WATCH_BYTES;
use crate::protocol::Event;

/// About what a watch takes besides its path.
const OVERHEAD: usize = 224;

/// Kinds of watch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct WatcherModes(u8);

impl WatcherModes {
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

impl BitOr for WatcherModes {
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
pub(crate) struct WatchManager {
    by_path: HashMap<Arc<str>, BTreeMap<CnxnId, WatcherModes>>,
    by_cnxn: HashMap<CnxnId, Watcher>,
    /// How many are recursive. With none, an event need not look at its ancestors.
    recursive: usize,
}

impl WatchManager {
    /// Each connection's watches on one path count once.
    pub(crate) fn len(&self) -> usize {
        self.by_cnxn.values().map(|watcher| watcher.paths.len()).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    /// How many connections have a watch.
    pub(crate) fn watchers(&self) -> usize {
        self.by_cnxn.values().filter(|watcher| !watcher.paths.is_empty()).count()
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_path.keys()
    }

    /// Says whether the connection is still within its limit.
    pub(super) fn add(&mut self, cnxn: CnxnId, path: &str, kind: WatcherModes) -> bool {
        let path =
            self.by_path.get_key_value(path).map_or_else(|| path.into(), |(it, _)| it.clone());
        let kinds = self.by_path.entry(path.clone()).or_default().entry(cnxn).or_default();
        self.recursive += usize::from(kind == WatcherModes::RECURSIVE && !kinds.meets(kind));
        *kinds = *kinds | kind;
        let (watcher, bytes) = (self.by_cnxn.entry(cnxn).or_default(), path.len() + OVERHEAD);
        if watcher.paths.insert(path) {
            watcher.bytes += bytes;
        }
        watcher.bytes <= MAX_WATCH_BYTES
    }

    pub(super) fn has(&self, cnxn: CnxnId, path: &str, kinds: WatcherModes) -> bool {
        self.by_path.get(path).and_then(|cnxns| cnxns.get(&cnxn)).is_some_and(|it| it.meets(kinds))
    }

    pub(super) fn remove(&mut self, cnxn: CnxnId, path: &str, unwanted: WatcherModes) {
        let Some(cnxns) = self.by_path.get_mut(path) else { return };
        let Some(kinds) = cnxns.get_mut(&cnxn) else { return };
        self.recursive -=
            usize::from(WatcherModes(kinds.0 & unwanted.0).meets(WatcherModes::RECURSIVE));
        kinds.0 &= !unwanted.0;
        if *kinds != WatcherModes::default() {
            return;
        }
        cnxns.remove(&cnxn);
        if cnxns.is_empty() {
            self.by_path.remove(path);
        }
        if let Some(watcher) = self.by_cnxn.get_mut(&cnxn) {
            watcher.paths.remove(path);
            watcher.bytes -= path.len() + OVERHEAD;
        }
    }

    pub(super) fn forget(&mut self, cnxn: CnxnId) {
        for path in self.by_cnxn.remove(&cnxn).unwrap_or_default().paths {
            self.remove(cnxn, &path, WatcherModes::ALL);
        }
    }

    /// The connections that are to hear of an event, each once. It uses up their one-time watches.
    pub(super) fn fire(&mut self, event: Event, path: &str) -> Vec<CnxnId> {
        if self.is_empty() {
            return Vec::new();
        }
        let once = match event {
            Event::Created | Event::DataChanged => WatcherModes::DATA,
            Event::ChildrenChanged => WatcherModes::CHILDREN,
            Event::Deleted => WatcherModes::DATA | WatcherModes::CHILDREN,
        };
        let mut cnxns = Vec::from_iter(self.watching(path, once | WatcherModes::PERSISTENT));
        cnxns.iter().for_each(|cnxn| self.remove(*cnxn, path, once));
        if self.recursive > 0 && event != Event::ChildrenChanged {
            let lineage = std::iter::successors(Some(path), |at| (*at != "/").then(|| parent(at)));
            cnxns.extend(lineage.flat_map(|path| self.watching(path, WatcherModes::RECURSIVE)));
            cnxns.sort_unstable();
            cnxns.dedup();
        }
        cnxns
    }

    fn watching(&self, path: &str, wanted: WatcherModes) -> impl Iterator<Item = CnxnId> {
        let cnxns = self.by_path.get(path).into_iter().flatten();
        cnxns.filter(move |(_, kinds)| kinds.meets(wanted)).map(|(cnxn, _)| *cnxn)
    }
}
