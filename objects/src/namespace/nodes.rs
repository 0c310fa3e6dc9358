//! The tree of nodes and its indexes, with none of the rules.

use serde::{Deserialize, Serialize};

use super::digests::Digests;
use super::node::{MAX_INLINE, Node, StatPersisted};
use super::{Acl, Grant, Identity, Refusal, Rights, path};
use crate::lease::LeaseId;
use crate::tree::Tree;

/// Where ZooKeeper describes itself.
pub(super) const SYSTEM: &str = "/zookeeper";
/// The nodes that every namespace has, and that cannot be deleted.
pub(super) const RESERVED: [&str; 4] = ["/", SYSTEM, "/zookeeper/config", "/zookeeper/quota"];

/// All the nodes of a namespace. A clone costs nothing, and stays as it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Nodes {
    /// By [`path::key`].
    tree: Tree,
    /// Likewise, the data that is too long to lie with its node.
    #[serde(default)]
    bulk: Tree,
    /// A session and a path, for each ephemeral node.
    owned: Tree,
    /// A time and a path, for each node that a sweep would delete.
    due: Tree,
    /// From format 2.
    #[serde(default, skip_serializing_if = "Digests::is_empty")]
    pub(super) digests: Digests,
}

impl Default for Nodes {
    /// With the numbers that a new ZooKeeper shows.
    fn default() -> Self {
        let [tree, bulk, owned, due] = Default::default();
        let mut nodes = Self { tree, bulk, owned, due, digests: Digests::default() };
        let read_only = Acl::copy(&[Grant { rights: Rights::READ, to: Identity::anyone() }]);
        let forms = [(1, 0, &[][..]), (2, 0, &[]), (0, -1, &read_only), (0, 0, &[])];
        for (path, (children, aversion, acl)) in RESERVED.into_iter().zip(forms) {
            let head = StatPersisted { children, aversion, ..StatPersisted::default() };
            nodes.put(path, None, Node { head, acl: Acl::plain(acl), data: Some(&[]) }.into());
        }
        nodes
    }
}

/// A node that no longer borrows the tree that it is to go into.
pub(super) struct EncodedNode(StatPersisted, Vec<u8>);

impl From<Node<'_>> for EncodedNode {
    fn from(node: Node<'_>) -> Self {
        Self(node.head, node.encode())
    }
}

fn index_key(number: u64, path: &str) -> Vec<u8> {
    [&number.to_be_bytes(), path.as_bytes()].concat()
}

/// The rest of each key that starts with `prefix`.
fn after<P: AsRef<[u8]>>(tree: &Tree, prefix: P) -> impl Iterator<Item = &[u8]> + use<'_, P> {
    let entries = tree.iter_from(prefix.as_ref());
    entries.map_while(move |(key, _)| key.strip_prefix(prefix.as_ref()))
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("keys are made of paths")
}

impl Nodes {
    /// The node at a path. This checks no ACL.
    pub fn get(&self, path: &str) -> Result<Node<'_>, Refusal> {
        let key = path::key(path);
        let bytes = self.tree.get(&key).ok_or(Refusal::NoNode)?;
        Ok(Node::decode(bytes, &self.digests, || self.bulk.get(&key)))
    }

    /// The names of a node's children, in the order of their bytes.
    pub fn children(&self, path: &str) -> impl Iterator<Item = &str> + use<'_> {
        let [children, _] = path::prefixes(path);
        after(&self.tree, children).map(text)
    }

    /// A node and all below it, with their paths. Each comes after its parent, and beside its
    /// siblings. This checks no ACL.
    pub fn subtree(&self, top: &str) -> impl Iterator<Item = (String, Node<'_>)> + use<'_> {
        let below = path::prefixes(top).into_iter().flat_map(|prefix| {
            let entries = self.tree.iter_from(prefix.as_ref());
            entries.take_while(move |(key, _)| key.starts_with(prefix.as_ref()))
        });
        let below = below.map(|(key, bytes)| {
            (path::of_key(key), Node::decode(bytes, &self.digests, || self.bulk.get(&key.into())))
        });
        self.get(top).ok().map(|node| (top.into(), node)).into_iter().chain(below)
    }

    /// How many nodes lie below this one.
    pub fn descendants(&self, path: &str) -> usize {
        match path {
            "/" => self.tree.len() - 1,
            _ => path::prefixes(path).map(|prefix| after(&self.tree, prefix).count()).iter().sum(),
        }
    }

    /// The paths of a session's ephemeral nodes.
    pub fn owned_by(&self, session: LeaseId) -> impl Iterator<Item = &str> {
        after(&self.owned, session.0.to_be_bytes()).map(text)
    }

    /// How many nodes are ephemeral.
    pub fn ephemerals(&self) -> usize {
        self.owned.len()
    }

    pub(super) fn weight(&self) -> u64 {
        [&self.tree, &self.bulk, &self.owned, &self.due].into_iter().map(Tree::weight).sum()
    }

    /// The paths that a sweep would delete at this time.
    pub(super) fn due_at(&self, time: u64) -> impl Iterator<Item = &str> {
        let entries = self.due.iter_from(&[]).filter_map(|(key, _)| key.split_first_chunk());
        entries.map_while(move |(due, path)| (u64::from_be_bytes(*due) <= time).then(|| text(path)))
    }

    /// Stores a node, in place of the one that had the `old` head. Says whether its path is new.
    pub(super) fn put(
        &mut self,
        path: &str,
        old: Option<StatPersisted>,
        EncodedNode(head, bytes): EncodedNode,
    ) -> bool {
        self.reindex(path, old, Some(head));
        self.tree.insert(path::key(path).as_ref(), &bytes)
    }

    /// Changes the head of a node, if there is one.
    pub(super) fn edit_head(&mut self, path: &str, edit: impl FnOnce(&mut StatPersisted)) {
        let Ok(mut node) = self.get(path) else { return };
        let old = node.head;
        edit(&mut node.head);
        self.put(path, Some(old), node.into());
    }

    /// Takes in nodes that have other paths, and that refer to no digests. It copies whichever are
    /// fewer, so a large import into a small namespace holds playback up for no time.
    pub(super) fn absorb(&mut self, other: Self) {
        let own = [&mut self.tree, &mut self.bulk, &mut self.owned, &mut self.due];
        for (own, mut other) in
            own.into_iter().zip([other.tree, other.bulk, other.owned, other.due])
        {
            if own.len() < other.len() {
                std::mem::swap(own, &mut other);
            }
            other.iter_from(&[]).for_each(|(key, value)| _ = own.insert(key, value));
        }
    }

    /// Completes the [`put`](Self::put) of a node whose data is new.
    pub(super) fn put_data(&mut self, path: &str, data: Option<&[u8]>) {
        match data.filter(|data| data.len() > MAX_INLINE) {
            Some(data) => self.bulk.insert(path::key(path).as_ref(), data),
            None => self.bulk.len() > 0 && self.bulk.remove(path::key(path).as_ref()),
        };
    }

    pub(super) fn remove(&mut self, path: &str, old: StatPersisted) {
        self.put_data(path, None);
        self.tree.remove(path::key(path).as_ref());
        self.reindex(path, Some(old), None);
    }

    fn reindex(&mut self, path: &str, old: Option<StatPersisted>, new: Option<StatPersisted>) {
        let owners = [old, new].map(|head| Some(head?.owner?.0));
        let times = [old, new].map(|head| head?.due());
        for (index, [old, new]) in [(&mut self.owned, owners), (&mut self.due, times)] {
            if let Some(old) = old.filter(|old| new != Some(*old)) {
                index.remove(&index_key(old, path));
            }
            if let Some(new) = new.filter(|new| old != Some(*new)) {
                index.insert(&index_key(new, path), &[]);
            }
        }
        let [old, new] = [old, new].map(|head| Some(head?.creator?.attachment));
        if old != new {
            new.into_iter().for_each(|attachment| self.digests.retain(attachment));
            old.into_iter().for_each(|attachment| self.digests.release(attachment));
        }
    }
}
