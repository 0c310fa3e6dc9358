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
    let (filter, invalid) = filter(&wanted);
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

/// What the valid directives ask for, and those that are not valid.
fn filter(directives: &str) -> (Targets, Vec<&str>) {
    // Any word would pass for a target, and a filter that names only that lets nothing through.
    let is_valid = |it: &&str| {
        it.chars().all(|letter| letter.is_ascii_alphanumeric() || "_:-=".contains(letter))
            && it.parse::<Targets>().is_ok()
    };
    let directives = directives.split(',').map(str::trim).filter(|it| !it.is_empty());
    let (valid, invalid): (Vec<_>, Vec<_>) = directives.partition(is_valid);
    match valid.join(",").parse() {
        Ok(filter) if !valid.is_empty() => (filter, invalid),
        _ => (Targets::new().with_default(Level::INFO), invalid),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_directive_is_named_and_silences_nothing() {
        for mistake in ["\"info\"", "milonga=loud", "a=b=c"] {
            let (filter, invalid) = filter(mistake);
            assert_eq!(
                (filter.default_level(), invalid),
                (Some(Level::INFO.into()), vec![mistake])
            );
        }
        let (filter, invalid) = filter("WARN, milonga_node=debug,");
        assert!(invalid.is_empty() && filter.would_enable("milonga_node::shard", &Level::DEBUG));
        assert!(!filter.would_enable("milonga_control", &Level::INFO));
    }
}
