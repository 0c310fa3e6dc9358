//! ZooKeeper's tree of nodes, as an object.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use milonga_objects::namespace::{Error, Lifetime, Mode, Refusal};
//! use milonga_objects::{Namespace, Runtime};
//!
//! # async fn example(runtime: Runtime) -> Result<(), Error> {
//! let tree: Namespace = runtime.open("zookeeper").await?;
//! match tree.create("/voters", "", Mode::default()).await {
//!     Ok(_) | Err(Error::Refused { why: Refusal::NodeExists, .. }) => {}
//!     Err(error) => return Err(error),
//! }
//!
//! let session = tree.session(Duration::from_secs(10)).await?;
//! let mode = Mode::new(Lifetime::Ephemeral).sequential();
//! let ballot = session.create("/voters/n-", "10.0.0.5", mode).await?;
//! let is_first = |name: &str| ballot.path.ends_with(name);
//! tree.wait_for(|nodes| nodes.children("/voters").next().filter(|n| is_first(n)).map(drop)).await?;
//! // This process leads until `session.ended()`, and after that its writes are refused.
//! # Ok(())
//! # }
//! ```
//!
//! Every call is linearizable, reads included. ZooKeeper's clients see the same namespace through
//! `milonga zk`. ACLs bind a caller as the identities that it claims, so they guard against
//! mistakes and against a gateway's clients, not against those who can reach the log.

mod acl;
mod attachment;
mod conflict;
mod digests;
mod edit;
mod effect;
mod error;
pub mod import;
mod node;
mod nodes;
mod op;
mod path;
mod requester;
pub mod server;
mod session;
#[cfg(test)]
mod tests;
mod transfer;
mod txn;
mod upkeep;
mod view;
mod watch;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use milonga_runtime::{AnyHandle, AsHandle, Handle, Open};

pub use self::acl::{Acl, Grant, Identity, Rights};
use self::attachment::Attachment;
pub use self::effect::{Action, Effect};
pub use self::error::{Error, Refusal};
pub use self::node::{Node, Stat};
pub use self::nodes::Nodes;
use self::op::overgrown_step;
pub use self::op::{Image, Lifetime, Mode, Op};
pub use self::path::{is_within, parent};
pub use self::session::Session;
use self::txn::Txn;
use self::view::NamespaceView;
pub use self::watch::{Depth, Watch};

/// A tree of nodes, as one caller sees it. That caller has no identity and no session at first.
#[derive(Clone, Debug)]
pub struct Namespace {
    handle: Handle<NamespaceView>,
    caller: Arc<[Identity]>,
    session: Option<Attachment>,
}

impl AsHandle for Namespace {
    fn as_handle(&self) -> AnyHandle<'_> {
        self.handle.as_handle()
    }
}

impl Open for Namespace {
    type Object = NamespaceView;

    fn from_handle(handle: Handle<NamespaceView>) -> Self {
        Self { handle, caller: Arc::default(), session: None }
    }
}

impl Namespace {
    /// The handle beneath, for checkpoints and history, and for a [`server`].
    pub fn handle(&self) -> &Handle<NamespaceView> {
        &self.handle
    }

    /// The same namespace, for a caller who has these identities.
    #[must_use]
    pub fn acting_as(&self, identities: impl IntoIterator<Item = Identity>) -> Self {
        Self { caller: identities.into_iter().collect(), ..self.clone() }
    }

    /// Looks at the nodes as they all are at one moment. This checks no ACL.
    pub async fn read<R>(&self, read: impl FnOnce(&Nodes) -> R) -> Result<R, Error> {
        Ok(self.handle.read(|view| read(view.nodes())).await?)
    }

    /// Looks as [`Namespace::read`] does, and again after each change, until `check` gives something.
    pub async fn wait_for<R>(
        &self,
        mut check: impl FnMut(&Nodes) -> Option<R>,
    ) -> Result<R, Error> {
        Ok(self.handle.wait_for(|view| check(view.nodes())).await?)
    }

    async fn read_node<R>(
        &self,
        path: &str,
        read: impl FnOnce(Node<'_>, &Nodes) -> R,
    ) -> Result<R, Error> {
        let look =
            |nodes: &Nodes| Ok(read(nodes.get(path)?.open_to(&self.caller, Rights::READ)?, nodes));
        self.read(look).await?.map_err(|why| Error::refused(why, path))
    }

    /// The node's numbers, if it exists. Like its data, they take the right to read it.
    pub async fn stat(&self, path: &str) -> Result<Option<Stat>, Error> {
        match self.read_node(path, |node, _| node.stat()).await {
            Err(Error::Refused { why: Refusal::NoNode, .. }) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The node's data and its numbers.
    pub async fn get(&self, path: &str) -> Result<(Vec<u8>, Stat), Error> {
        self.read_node(path, |node, _| (node.data.unwrap_or_default().into(), node.stat())).await
    }

    /// The names of the node's children, in order.
    pub async fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        self.read_node(path, |_, nodes| nodes.children(path).map(String::from).collect()).await
    }

    /// Creates a node. An ephemeral one needs a [`Session`].
    pub async fn create(
        &self,
        path: &str,
        data: impl Into<Vec<u8>>,
        mode: Mode,
    ) -> Result<Effect, Error> {
        self.perform(Op::Create { path: path.into(), data: Some(data.into()), mode }).await
    }

    /// Sets a node's data, if it is at `version` or none is given.
    pub async fn set(
        &self,
        path: &str,
        data: impl Into<Vec<u8>>,
        version: Option<i32>,
    ) -> Result<Stat, Error> {
        let op = Op::SetData { path: path.into(), data: Some(data.into()), version };
        Ok(self.perform(op).await?.stat)
    }

    /// Sets a node's ACL, if that is at `version` or none is given.
    pub async fn set_acl(
        &self,
        path: &str,
        acl: Vec<Grant>,
        version: Option<i32>,
    ) -> Result<Stat, Error> {
        Ok(self.perform(Op::SetAcl { path: path.into(), acl, version }).await?.stat)
    }

    /// Deletes a node that has no children, if it is at `version` or none is given.
    pub async fn delete(&self, path: &str, version: Option<i32>) -> Result<(), Error> {
        self.perform(Op::Delete { path: path.into(), version }).await.map(drop)
    }

    async fn perform(&self, op: Op) -> Result<Effect, Error> {
        Ok(self.multi([op]).await?.remove(0))
    }

    /// Takes all the steps, with one zxid, or none of them.
    pub async fn multi(&self, steps: impl IntoIterator<Item = Op>) -> Result<Vec<Effect>, Error> {
        self.submit(steps.into_iter().collect()).await
    }

    fn submit(&self, steps: Vec<Op>) -> BoxFuture<'_, Result<Vec<Effect>, Error>> {
        Box::pin(async move {
            let paths: Vec<_> = steps.iter().map(|op| op.path().to_owned()).collect();
            let effects = match overgrown_step(&steps, &self.caller) {
                Some(step) => Err((step, Refusal::InvalidAcl)),
                None => self.handle.update(self.request(steps)).await?.into_only_request(),
            };
            effects.map_err(|(step, why)| Error::Refused {
                why,
                path: paths.into_iter().nth(step).unwrap_or_default(),
                step,
            })
        })
    }

    fn request(&self, steps: Vec<Op>) -> Txn {
        Txn::request(self.session, self.caller.to_vec(), steps.into())
    }
}
