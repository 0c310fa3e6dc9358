//! What an import has changed.

use std::fmt;

use crate::namespace::edit::Acls;
use crate::namespace::{Action, Effect, Node, Nodes, path};

/// An import that has taken effect.
pub struct Imported {
    pub(super) before: Nodes,
    pub(super) after: Nodes,
    /// The import's top, or the highest of its ancestors that is new.
    pub(super) top: String,
    pub(super) renumbered: usize,
}

impl fmt::Debug for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Imported").field("top", &self.top).finish_non_exhaustive()
    }
}

/// The node at a path, if it is the very one that `other` is a state of.
fn same<'a>(nodes: &'a Nodes, path: &str, other: &Node<'_>) -> Option<Node<'a>> {
    let birth = |node: &Node<'_>| (node.head.czxid, node.head.ctime, node.head.owner);
    nodes.get(path).ok().filter(|node| birth(node) == birth(other))
}

impl Imported {
    /// How many of its sessions could not keep their ids.
    pub fn renumbered(&self) -> usize {
        self.renumbered
    }

    /// The steps that would have made the same change: deletions, children first, and then the rest,
    /// parents first. They can be millions, so they are worked out only for those who ask.
    pub fn effects(&self) -> impl Iterator<Item = Effect> {
        let Self { before, after, top, .. } = self;
        // The root is neither deleted nor created, whatever its numbers.
        let is_gone = |(path, old): &(String, _)| path != "/" && same(after, path, old).is_none();
        let gone = Vec::from_iter(before.subtree(top).filter(is_gone));
        let deleted = gone.into_iter().rev().map(move |(path, old)| (Action::Deleted, path, old));
        let changed = after.subtree(top).filter_map(move |(path, new)| {
            let old = if path == "/" { before.get("/").ok() } else { same(before, &path, &new) };
            let content = |node: Node<'_>| (node.head.to_mzxid, node.head.version);
            let action = match old {
                None => Action::Created,
                Some(old) if content(old) != content(new) || old.data != new.data => {
                    Action::DataSet
                }
                Some(old) if old.acl.grants() != new.acl.grants() => Action::AclSet,
                Some(_) => return None,
            };
            Some((action, path, new))
        });
        let acls = Acls::default();
        deleted.chain(changed).map(move |(action, path, node)| {
            let nodes = if action == Action::Deleted { before } else { after };
            let parent = nodes.get(path::parent(&path)).ok();
            acls.effect(action, path, &node, parent.as_ref())
        })
    }
}
