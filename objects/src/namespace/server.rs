//! Serving a namespace to clients of your own, as `milonga zk` does.
//!
//! A server keeps sessions for clients that cannot reach the log. It sends [`Txn`]s through
//! [`Namespace::handle`](super::Namespace::handle), hears a [`TxnResult`] for every update of any
//! process, and answers reads from the [`NamespaceView`].
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use milonga_objects::Namespace;
//! use milonga_objects::namespace::server::{Requester, Txn, TxnResult};
//! use milonga_objects::namespace::{Error, Identity, Lifetime, Mode, Op};
//!
//! # async fn example(tree: Namespace) -> Result<(), Error> {
//! let log = tree.handle();
//! let (create, password) = Txn::create_session(Duration::from_secs(10))?;
//! let TxnResult::Attached(attachment, _) = log.update(create).await? else { unreachable!() };
//! // The client keeps `attachment.0` and `password`, to come back through any server.
//!
//! let mut requester = Requester::new(Some(attachment), Identity::digest("ana:secret"));
//! let (mut txns, mut writer) = (Vec::new(), log.ordered()?);
//! let mode = Mode::new(Lifetime::Ephemeral);
//! requester.request([Op::Create { path: "/ana".into(), data: None, mode }], &mut txns);
//! for txn in txns {
//!     writer.send(txn).await?.effects().for_each(|effect| println!("{}", effect.path));
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The namespace checks ACLs on writes. The rest is the server's duty:
//!
//! - It checks ACLs on reads with [`Node::open_to`](super::Node::open_to), and on notices with
//!   [`Effect::acl`](super::Effect::acl) and [`Effect::parent_acl`](super::Effect::parent_acl).
//! - It [renews](Txn::renew) the sessions that it hears from, and answers a client only within a
//!   [`grace`] of sending a renewal that took effect. The session then stands for its whole timeout
//!   after that answer, whatever becomes of the server.
//! - It drops a client whose attachment the view no longer [admits](NamespaceView::admits).
//! - It runs [`Namespace::upkeep`](super::Namespace::upkeep), or
//!   [`Namespace::upkeep_for_clients`](super::Namespace::upkeep_for_clients).

pub use super::attachment::{Attachment, Password, grace};
pub use super::effect::{RequestResult, TxnResult};
pub use super::requester::Requester;
pub use super::txn::Txn;
pub use super::view::NamespaceView;
