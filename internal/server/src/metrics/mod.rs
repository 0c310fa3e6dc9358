//! A server's Prometheus metrics and its health check, over HTTP.
//!
//! It runs on a thread of its own, and takes no lock that the data path
//! takes: it adds up the counts that each core keeps, and asks for the rest as a client would. So
//! a server whose loops have hung fails its health check.

mod http;
mod page;
mod process;
mod server;

use futures_util::future::BoxFuture;

pub use self::http::export;
pub use self::page::{Family, MetricsPage};
pub use self::server::{describe_requests, examine_server};

/// Why a server is not fit to serve, or else any warning.
pub type Health = Result<Option<String>, String>;

/// The server that is watched.
pub trait Subject: Send + Sync {
    /// Its kind, as `milonga_build_info` names it.
    fn role(&self) -> &'static str;

    /// Checks its health, and adds what it learns to `page`.
    fn examine<'a>(&'a self, page: &'a mut MetricsPage) -> BoxFuture<'a, Health>;

    /// Adds the metrics that its health does not depend on.
    fn describe<'a>(&'a self, page: &'a mut MetricsPage) -> BoxFuture<'a, ()>;
}
