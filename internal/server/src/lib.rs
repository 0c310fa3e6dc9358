//! What Milonga's servers stand on.
//!
//! This crate is internal. It knows no particular server.
//!
//! | Module | Holds |
//! |---|---|
//! | [`reactor`] | An io_uring loop on each core, with drives and buffers. All `unsafe` code is here. |
//! | [`shell`] | What the node and the sequencer both do with a connection. |
//! | [`process`] | Logging that never blocks, signals, and telling systemd. |
//! | [`metrics`] | `/metrics` and `/health`. |
//! | [`doctor`] | Checks that a machine is fit to be a server. |

pub mod doctor;
pub mod metrics;
pub mod process;
pub mod reactor;
pub mod shell;
