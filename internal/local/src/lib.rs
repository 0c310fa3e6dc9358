//! Starts and stops a cluster of real processes, for `milonga dev`, benchmarks and tests.
//!
//! This crate is internal. It prints nothing. A [`LocalCluster`] starts its servers by running the
//! binary, on loopback unless it is given a [`Placement`] on other machines. A [`SequencerServer`]
//! is how that binary, and the test kit, run a sequencer with its controller and its keeper.
//!
//! - No process, [`ScratchDir`] or [`PortRange`] outlives its handle or this process, even when
//!   this process is killed. Each is tied to a descriptor that the kernel closes.
//! - A directory has one running cluster at a time, and a finished one is never formatted again.
//!
//! Its async calls return boxed futures, so that each is compiled here and not in every caller.

mod cluster;
pub mod dev;
mod directory;
mod endpoint;
mod error;
mod machine;
mod options;
mod placement;
mod ports;
mod process;
mod retry;
mod scratch;
mod sequencer;
mod server;

pub use cluster::LocalCluster;
pub use directory::ClusterManifest;
pub use endpoint::Endpoint;
pub use error::{Doing, Error, Result};
pub use machine::{Launcher, Locality, Machine, resident_bytes};
pub use options::{ClusterOptions, ClusterShape, DEFAULT_PORT, DataDir};
pub use placement::{Placement, ServerHost};
pub use ports::PortRange;
pub use process::ChildProcess;
pub use retry::{retry, wait_for};
pub use scratch::ScratchDir;
pub use sequencer::{SequencerError, SequencerServer};
pub use server::{ServerProcess, ServerRole};
