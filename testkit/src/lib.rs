//! A real Milonga cluster inside an application's tests. Make it a dev-dependency.
//!
//! ```
//! use milonga_objects::Counter;
//! use milonga_testkit::Cluster;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = Cluster::start()?;
//! let runtime = cluster.runtime().await?;
//! let cups: Counter = runtime.open("cups").await?;
//! cups.add(1).await?;
//!
//! cluster.active_sequencer().await?.kill();
//! cups.add(1).await?;
//! assert_eq!(cups.get().await?, 2);
//! # Ok(())
//! # }
//! ```
//!
//! The servers are those of the `milonga` binary, on loopback and on files. They run on threads of
//! their own in the test's process, so they need nothing of the test's runtime.
//!
//! - A killed server finishes nothing, and recovers its drive as after a crash.
//! - No thread, process, port or file outlives a [`Cluster`], or a test's process that is killed.
//! - Clusters share nothing, so tests can run in parallel.
//! - It sets no signal handler, logger or setting of the allocator. It raises the soft limit on
//!   open files only if its servers could take half of that.

mod cluster;
mod error;
mod files;
mod open_files;
mod options;
mod server;

pub use cluster::Cluster;
pub use error::Error;
pub use options::Options;
pub use server::Server;
