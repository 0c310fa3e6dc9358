//! What the node and the sequencer both do with a connection.
//!
//! [`ServerCore`] shakes hands, decodes requests, holds each connection to its rights and a
//! budget, lists the clients, hands out the layout and passes on controllers' reports. Every other
//! request goes to a [`Handler`], which must answer each exactly once, from any core.
//!
//! A connection's memory is bounded by [`limits`]: a request is admitted only while the requests
//! in progress, the room set aside for their replies and the unsent output are within the budget.

mod caller;
mod clients;
mod context;
mod identity;
pub mod limits;
mod listener;
mod meter;
mod secure;
mod server;
mod session;
mod soft_state;
mod waiters;

pub use caller::Caller;
pub use context::{Context, ShellMessage};
pub use identity::ServerIdentity;
pub use listener::ServerListener;
pub use meter::{Meters, RequestLatencies};
pub use server::{Handler, ServerCore};
pub use session::scan_cost;
pub use waiters::Waiters;
