//! What the node and the sequencer both do with a connection.
//!
//! [`Server`] shakes hands, decodes requests, holds each connection to its
//! rights and a budget, hands out the layout and passes on controllers' reports. Every other request goes to a
//! [`Handler`], which must answer each exactly once, from any core.
//!
//! A connection's memory is bounded by [`limits`]: a request is admitted only while the requests
//! in progress, the room set aside for their replies and the unsent output are within the budget.

mod board;
mod context;
mod identity;
pub mod limits;
mod listener;
mod meter;
mod secure;
mod server;
mod session;
mod waiters;

pub use context::{Caller, Context, Mail};
pub use identity::Identity;
pub use listener::Listener;
pub use meter::{Latencies, Meters};
pub use server::{Handler, Server};
pub use waiters::Waiters;
