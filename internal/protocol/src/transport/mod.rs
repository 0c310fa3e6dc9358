//! Calls to Milonga's servers, for the client and the controller.
//!
//! A [`Peer`] is one connection that carries many calls. A [`Unit`] gives those calls types, a
//! [`Chain`] replicates over units, and a [`View`] holds the chains of one layout. Nothing here
//! retries, and a failure always says whether the call may have run.
//!
//! Sockets come from a [`Network`], time from tokio's clock, and nothing is random, so a
//! simulation can replace all three.

mod calls;
mod chain;
mod connection;
mod dialer;
mod error;
mod latest;
mod names;
mod network;
mod output;
mod peer;
mod quota;
mod turns;
mod unit;
mod view;

pub use chain::Chain;
pub use connection::{Channel, Rpc};
pub use dialer::Dialer;
pub use error::{CallError, Failure};
pub use latest::Latest;
pub use names::resolve;
pub use network::{Network, Socket, Tcp};
pub use peer::{Peer, Peers};
pub use quota::{Permit, Quota};
pub use turns::{answer, gather};
pub use unit::{Found, Unit};
pub use view::View;
