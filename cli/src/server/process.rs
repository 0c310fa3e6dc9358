//! The flags of every server's process, and its `ready` line.

use std::fmt::Display;
use std::{io, thread};

use milonga_server::process::{self, LogFormat, stderr};
use milonga_server::reactor::Stopper;
use tracing::{info, warn};

use crate::error::Error;
use crate::output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormatArg {
    /// Lines for people
    Text,
    /// One object a line
    Json,
}

#[derive(clap::Args)]
pub(crate) struct ProcessArgs {
    /// How the log on standard error is written; RUST_LOG sets how much it says
    #[arg(long, env = "MILONGA_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormatArg,
    /// Stop when standard input ends, so that a parent which is killed leaves nothing behind
    #[arg(long, hide = true)]
    pub(crate) stop_with_stdin: bool,
}

impl ProcessArgs {
    pub(crate) fn prepare(&self) -> Result<(), Error> {
        let format = match self.log_format {
            LogFormatArg::Text => LogFormat::Text,
            LogFormatArg::Json => LogFormat::Json,
        };
        process::start_logging(format).map_err(cannot_log)?;
        process::raise_file_limit();
        Ok(())
    }

    pub(super) fn watch_for_stop(&self, stopper: &Stopper) -> io::Result<()> {
        process::stop_on_signal(stopper.clone())?;
        if self.stop_with_stdin { process::stop_with_stdin(stopper.clone()) } else { Ok(()) }
    }
}

/// Tells a supervisor that the server is ready, by a line of output and by systemd's socket.
pub(crate) fn announce(what: impl Display) {
    let line = format!("ready: {what}");
    process::notify_ready(&line);
    // A server is of use whether or not anyone reads its output, or ever lets it through.
    let print = move || {
        if print_ready(&line).is_err() {
            info!("{line}");
        }
    };
    if let Err(error) = thread::Builder::new().name("ready".into()).spawn(print) {
        warn!("cannot say that the server is ready: {error}");
    }
}

/// Prints a `ready` line, after what was logged before it. It blocks.
pub(crate) fn print_ready(line: &str) -> Result<(), Error> {
    stderr::flush();
    output::line(line)
}

pub(crate) fn cannot_log(why: io::Error) -> Error {
    Error::not_done(format!("cannot start the log: {why}"))
}
