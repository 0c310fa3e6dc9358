//! A server's log.

use std::env;
use std::io::{self, IsTerminal};

use tracing::{Level, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::stderr;

/// How the log is written.
#[derive(Clone, Copy, Debug)]
pub enum LogFormat {
    /// Lines for people.
    Text,
    /// One object a line.
    Json,
}

/// Logs to standard error from now on, as `RUST_LOG` directs, and never waits for it.
pub fn start_logging(format: LogFormat) -> io::Result<()> {
    stderr::start()?;
    let wanted = env::var("RUST_LOG").unwrap_or_default();
    let (valid, invalid): (Vec<_>, Vec<_>) =
        wanted.split(',').filter(|it| !it.is_empty()).partition(|it| it.parse::<Targets>().is_ok());
    let filter = match valid.join(",").parse() {
        Ok(filter) if !valid.is_empty() => filter,
        _ => Targets::new().with_default(Level::INFO),
    };
    let log = tracing_subscriber::fmt::layer()
        .with_writer(|| stderr::Stderr)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        // It would print them straight to standard error, which may block.
        .log_internal_errors(false);
    let filtered = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Text => filtered.with(log).init(),
        LogFormat::Json => filtered.with(log.json().flatten_event(true)).init(),
    }
    for directive in invalid {
        warn!("ignoring {directive:?} in RUST_LOG; write a level, or TARGET=LEVEL");
    }
    Ok(())
}
