//! Local clusters, load, and the reports of benchmarks.
//!
//! This crate is internal: it serves the `milonga` command and its tests. It prints nothing, and
//! starts servers only by running the binary.
//!
//! - No server of a [`LocalCluster`] outlives it, however it or its process ends.
//! - Only acknowledged calls are counted, and warm-up never is. At a fixed rate a call is timed
//!   from when it was due, so a stall shows in full.
//! - Every [`workload`] checks the answers that it times, and a wrong one fails the run.
//! - On a cluster that it was given, a workload writes only to streams and objects of its own,
//!   removes them, leaves no holes and kills nothing.

mod baseline;
mod bed;
pub mod capacity;
mod document;
mod endpoint;
mod error;
mod latency;
mod load;
mod local;
mod meter;
mod patience;
pub mod probe;
pub mod profile;
mod report;
mod testbed;
pub mod words;
pub mod workload;

pub use baseline::measure_baseline;
pub use bed::{Bed, BedKind, BedSetup, Machine, PrivateNetwork};
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use latency::{Band, Latency};
pub use load::{Load, Operation, Outcome, Timing};
pub use local::{LocalCluster, LocalOptions, Place, Record, Role, Server, Shape};
pub use meter::{Cost, ServerCpu};
pub use profile::Profile;
pub use report::{Host, LocalSetup, Report, Setup, Summary};
pub use testbed::Testbed;
