//! Testbeds, load, and the reports of benchmarks.
//!
//! This crate is internal: it serves the `milonga` command and its tests. It prints nothing, and
//! starts servers only by running the binary.
//!
//! - Only acknowledged calls are counted, and warm-up never is. In an open loop a call is timed
//!   from when it was due, so a stall shows in full.
//! - Histograms are merged, and percentiles never are.
//! - Every [`workload`] checks the answers that it times, and a wrong one fails the run.
//! - On a cluster that it was given, a workload writes only to streams and objects of its own,
//!   removes them, leaves no holes and kills nothing.

mod baseline;
pub mod capacity;
mod crew;
mod crowd;
mod document;
mod echo;
mod error;
mod html;
mod latency;
mod load;
mod loopback;
mod meter;
pub mod paper;
mod platform;
pub mod probe;
pub mod profile;
mod report;
mod saved;
mod search;
mod testbed;
pub mod words;
pub mod workload;

pub use baseline::measure_baseline;
pub use crew::{Progress, Rig, Stage, generate};
pub use crowd::Crowd;
pub use error::{Error, Result};
pub use latency::{Band, Latency, Percentiles, Timeline};
pub use load::{Arrivals, Limit, Load, Operation, Outcome, Step, Strain, Timing};
pub use meter::{Cost, ServerCpu};
pub use platform::{Platform, PlatformKind, PlatformSetup, PrivateNetwork, install_over_ssh};
pub use profile::Profile;
pub use report::{ClusterSetup, Host, Report, ServerSetup, Setup, Share, Summary};
pub use saved::{Comparison, Difference, Measure, Run};
pub use search::{Attained, Findings, Search, Slo, Trial};
pub use testbed::Testbed;
