//! ZooKeeper's nodes and sessions, and what each transaction does to them.
//!
//! A transaction states its outcome, so it can be played over a node that already shows it or a
//! later one. What finds no node was undone before the snapshot reached that place, and is skipped.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use milonga_objects::namespace::{Grant, parent};

use super::txn::{Change, Txn};

/// A node's numbers, as ZooKeeper stores them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct StoredStat {
    pub(super) czxid: i64,
    pub(super) mzxid: i64,
    pub(super) ctime: i64,
    pub(super) mtime: i64,
    pub(super) version: i32,
    /// Stored as `cversion`, though clients see another number by that name.
    pub(super) creates: i32,
    pub(super) aversion: i32,
    pub(super) owner: i64,
    pub(super) pzxid: i64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct DataNode<'a> {
    pub(super) path: &'a str,
    pub(super) data: Option<&'a [u8]>,
    /// A snapshot lists its ACLs first, and so lacks one that was set while it was written.
    pub(super) acl: Option<Arc<[Grant]>>,
    pub(super) stat: StoredStat,
}

/// A parent's path and a name. In this order parents come first, and siblings side by side.
type Key<'a> = (&'a str, &'a str);

fn key(path: &str) -> Key<'_> {
    path.rsplit_once('/').unwrap_or((path, path))
}

pub(super) struct DataTree<'a> {
    nodes: BTreeMap<Key<'a>, Box<DataNode<'a>>>,
    /// Each session's timeout, in milliseconds.
    pub(super) sessions: BTreeMap<i64, i32>,
    /// The paths at which each owner has had a node.
    owned: HashMap<i64, Vec<&'a str>>,
}

impl<'a> DataTree<'a> {
    pub(super) fn new(
        sessions: BTreeMap<i64, i32>,
        nodes: impl Iterator<Item = DataNode<'a>>,
    ) -> Self {
        let mut tree = Self { nodes: BTreeMap::new(), sessions, owned: HashMap::default() };
        tree.nodes = nodes.map(|node| tree.entry(node)).collect();
        tree
    }

    fn entry(&mut self, node: DataNode<'a>) -> (Key<'a>, Box<DataNode<'a>>) {
        if node.stat.owner != 0 {
            self.owned.entry(node.stat.owner).or_default().push(node.path);
        }
        (key(node.path), Box::new(node))
    }

    /// Every node, after its parent.
    pub(super) fn nodes(&self) -> impl Iterator<Item = &DataNode<'a>> {
        self.nodes.values().map(Box::as_ref)
    }

    pub(super) fn contains(&self, path: &str) -> bool {
        let nodes: &BTreeMap<Key<'_>, _> = &self.nodes;
        nodes.contains_key(&key(path))
    }

    /// All that is or was some node's owner.
    pub(super) fn owners(&self) -> Vec<i64> {
        self.owned.keys().copied().collect()
    }

    fn node(&mut self, path: &'a str) -> Option<&mut DataNode<'a>> {
        self.nodes.get_mut(&key(path)).map(Box::as_mut)
    }

    pub(super) fn apply(&mut self, Txn { session, zxid, time, changes, .. }: Txn<'a>) {
        for change in changes {
            match change {
                Change::OpenSession { timeout } => _ = self.sessions.insert(session, timeout),
                Change::CloseSession => _ = self.close(session, zxid),
                Change::Create { path, data, acl, owner, parent_creates } => {
                    let (czxid, mzxid, pzxid, ctime, mtime) = (zxid, zxid, zxid, time, time);
                    let new = StoredStat::default();
                    let stat = StoredStat { czxid, mzxid, pzxid, ctime, mtime, owner, ..new };
                    self.create(DataNode { path, data, acl: Some(acl), stat }, parent_creates);
                }
                Change::Delete { path } => self.delete(path, zxid),
                Change::SetData { path, data, version } => {
                    if let Some(node) = self.node(path) {
                        node.data = data;
                        node.stat = StoredStat { mzxid: zxid, mtime: time, version, ..node.stat };
                    }
                }
                Change::SetAcl { path, acl, version } => {
                    if let Some(node) = self.node(path) {
                        (node.acl, node.stat.aversion) = (Some(acl), version);
                    }
                }
            }
        }
    }

    /// A node that is there already gives way, since the logs have all that has happened to it.
    fn create(&mut self, node: DataNode<'a>, parent_creates: i32) {
        let Some(DataNode { stat: parent, .. }) = self.node(parent(node.path)) else { return };
        let creates =
            if parent_creates == -1 { parent.creates.wrapping_add(1) } else { parent_creates };
        if creates > parent.creates {
            (parent.creates, parent.pzxid) = (creates, node.stat.czxid);
        }
        let (key, node) = self.entry(node);
        self.nodes.insert(key, node);
    }

    /// The parent hears of it even if the snapshot came too late to see the node.
    fn delete(&mut self, path: &'a str, zxid: i64) {
        if let Some(parent) = self.node(parent(path)) {
            parent.stat.pzxid = parent.stat.pzxid.max(zxid);
        }
        self.nodes.remove(&key(path));
    }

    /// Ends a session, and says how many nodes went with it.
    pub(super) fn close(&mut self, session: i64, zxid: i64) -> usize {
        self.sessions.remove(&session);
        let before = self.nodes.len();
        for path in self.owned.remove(&session).unwrap_or_default() {
            if self.node(path).is_some_and(|node| node.stat.owner == session) {
                self.delete(path, zxid);
            }
        }
        before - self.nodes.len()
    }
}
