//! Testbeds, load, and the reports of benchmarks.
//!
//! This crate is internal: it serves the `milonga` command and its tests. It prints nothing, and
//! starts servers only by running the binary.
//!
//! `subcommands` lists all that `milonga bench` does, and [`BenchArgs`] runs one of them. A
//! `workload` is a type whose fields are its flags. It has generator processes (`distributed`) make
//! its `load` on a `testbed`, checks what they saw, and gives a `report`.
//!
//! - Only acknowledged calls are counted, and warm-up never is. In an open loop a call is timed
//!   from when it was due, so a stall shows in full.
//! - Histograms are merged, and percentiles never are.
//! - Every workload checks the answers that it times, and a wrong one fails the run.
//! - On a cluster that it was given, a workload writes only to streams and objects of its own,
//!   removes them, leaves no holes and kills nothing.

mod arithmetic;
pub mod capacity;
mod command;
mod distributed;
mod document;
mod echo;
mod error;
mod extra_connections;
mod html;
mod latency;
mod load;
mod loopback;
mod meter;
mod paper;
pub mod parse;
mod peers;
mod platform;
pub mod probe;
pub mod profile;
mod report;
mod saved;
mod search;
mod subcommands;
mod testbed;
pub mod words;
mod workload;

pub use command::{BenchContext, Conclusion, Frontend, Printout};
pub use distributed::{Progress, RunStage};
pub use error::{Error, Result};
pub use extra_connections::ExtraConnections;
pub use latency::{Band, Latency, Percentiles, Timeline};
pub use load::{
    Arrivals, CallStep, CpuUse, GeneratorSummary, Limit, Load, Operation, Outcome, Summary, Timing,
};
pub use meter::{Cost, ServerCpu};
pub use platform::{Platform, PlatformKind, PlatformSetup, PrivateNetwork, install_over_ssh};
pub use profile::Profile;
pub use report::{BenchReport, ClusterSetup, GivenCluster, HostInfo, RunSetup, ServerSetup};
pub use saved::{Comparison, Difference, Measure, Run, RunOutcome};
pub use search::{Attained, Search, SearchResults, Slo, SweepRun};
pub use subcommands::BenchArgs;
pub use testbed::Testbed;
