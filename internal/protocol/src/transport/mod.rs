//! Calls to Milonga's servers, for the client and the controller.
//!
//! A [`Peer`] is one connection that carries many calls. A [`UnitClient`] gives those calls types, a
//! [`ChainClient`] replicates over units, and [`Routes`] holds the chains of one layout. Nothing here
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
mod routes;
mod streams;
mod turns;
mod unit;

pub use chain::{ChainClient, Landing};
pub use connection::{Channel, Rpc};
pub use dialer::Dialer;
pub use error::{CallError, Failure};
pub use latest::Latest;
pub use names::resolve;
pub use network::{Network, Socket, Tcp};
pub use peer::{Peer, Peers};
pub use quota::{Permit, Quota};
pub use routes::Routes;
pub use streams::Census;
pub use turns::{answer, gather};
pub use unit::{Copied, Found, UnitClient};
