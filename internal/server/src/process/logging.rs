//! A server's log.

use std::env;
use std::io::{self, IsTerminal};

use tracing::warn;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{Directive, LevelFilter};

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
    // Left to itself, the filter would print its complaints straight to standard error.
    let wanted = env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
    let (valid, invalid): (Vec<_>, Vec<_>) = wanted
        .split(',')
        .filter(|it| !it.is_empty())
        .partition(|it| it.parse::<Directive>().is_ok());
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter.parse_lossy(valid.join(",")))
        .with_writer(|| stderr::Stderr)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        // It would print them straight to standard error, too.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    for directive in invalid {
        warn!("ignoring {directive:?} in RUST_LOG; write a level, or TARGET=LEVEL");
    }
    Ok(())
}
