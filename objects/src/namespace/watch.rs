//! Hearing of changes to some nodes.

use std::collections::VecDeque;

use milonga_runtime::Subscription;

use super::effect::TxnResult;
use super::{Action, Effect, Error, Namespace, NamespaceView, Nodes, Rights, path};

/// How far below its path a [`Watch`] reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Depth {
    /// The node alone.
    Node,
    /// The node and its children.
    Children,
    /// The node and all below it.
    Subtree,
}

/// Every change to some nodes that its caller may read, in order. It misses none, and fails with
/// [`Lagged`](milonga_runtime::Error::Lagged) if it falls too far behind.
#[derive(Debug)]
pub struct Watch {
    namespace: Namespace,
    top: String,
    depth: Depth,
    updates: Subscription<NamespaceView>,
    ready: VecDeque<Effect>,
}

impl Namespace {
    /// Looks as [`Namespace::read`] does, and watches for exactly the changes after that. The path
    /// need not have a node yet.
    pub async fn watch<R>(
        &self,
        path: &str,
        depth: Depth,
        read: impl FnOnce(&Nodes) -> R,
    ) -> Result<(R, Watch), Error> {
        if !path::is_valid(path) {
            return Err(Error::refused(super::Refusal::BadArguments, path));
        }
        let (found, updates) = self.handle.subscribe(|view| read(view.nodes())).await?;
        let (namespace, top, ready) = (self.clone(), path.into(), VecDeque::new());
        Ok((found, Watch { namespace, top, depth, updates, ready }))
    }
}

impl Watch {
    /// Waits for the next change. Its future can be dropped without missing one.
    pub async fn next(&mut self) -> Result<Effect, Error> {
        loop {
            if let Some(effect) = self.ready.pop_front() {
                return Ok(effect);
            }
            self.ready = match self.updates.next().await?.output {
                TxnResult::Imported(import) => {
                    import.effects().filter(|it| self.covers(it)).collect()
                }
                output => output.effects().filter(|it| self.covers(it)).cloned().collect(),
            };
        }
    }

    fn covers(&self, effect: &Effect) -> bool {
        let is_in_reach = match self.depth {
            Depth::Node => effect.path == self.top,
            Depth::Children => effect.path == self.top || path::parent(&effect.path) == self.top,
            Depth::Subtree => path::is_within(&effect.path, &self.top),
        };
        is_in_reach
            && effect.action != Action::Checked
            && effect.acl().permits(&self.namespace.caller, Rights::READ)
    }
}
