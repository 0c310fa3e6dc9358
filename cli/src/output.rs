//! Printing. `println!` and `eprintln!` panic on a closed pipe, so commands print through here.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::os::fd::AsFd;
use std::pin::pin;

use base64::prelude::{BASE64_STANDARD, Engine};
use comfy_table::{Table, presets};
use futures_util::FutureExt;
use milonga_client::Offset;
use milonga_server::process::stderr::Stderr;
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::unix::pipe;

use crate::error::{Error, ExitReason};

const BUFFER_BYTES: usize = 64 << 10;

/// Prints one line of results at once.
pub(crate) fn line(text: impl Display) -> Result<(), Error> {
    let mut out = Results::new();
    out.line(text)?;
    out.flush()
}

/// Prints one line of JSON at once.
pub(crate) fn json(value: &impl Serialize) -> Result<(), Error> {
    let mut out = Results::new();
    out.json(value)?;
    out.flush()
}

/// Prints what came of settling a write, which `what` names.
pub(crate) fn settled(
    what: &str,
    outcome: Result<Option<Offset>, impl Display>,
    as_json: bool,
) -> Result<(), Error> {
    // Whatever the failure, its status must not read as a verdict on the write.
    let offset = outcome.map_err(|error| {
        Error::new(ExitReason::OutcomeUnknown, format!("the {what} is not settled: {error}"))
    })?;
    if let Some(offset) = offset {
        let printed = Results::new().receipt(as_json, "offset", offset.0);
        return printed.map_err(|error| error.after_write(offset));
    }
    if as_json {
        // A closed pipe would end with status 0, which says that the write was done.
        let _ = json(&serde_json::json!({ "offset": null }));
    }
    Err(Error::new(ExitReason::NotFound, format!("the {what} was not done, and never will be")))
}

/// Prints progress, a warning or an error. If that fails, there is nowhere left to say so.
pub(crate) fn note(text: impl Display) {
    let _ = Stderr.write_all(format!("{text}\n").as_bytes());
}

/// The first few of `total` items, for a message.
pub(crate) fn some_of(items: &[impl Display], total: u64) -> String {
    let shown: Vec<_> = items.iter().take(10).map(ToString::to_string).collect();
    match total.saturating_sub(shown.len() as u64) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A table for people, with no lines.
pub(crate) fn table<'a>(header: impl IntoIterator<Item = &'a str>) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(Vec::from_iter(header));
    for column in table.column_iter_mut() {
        column.set_padding((0, 1));
    }
    table
}

/// Waits until standard output is a pipe with no reader, for a command that may have nothing to
/// print for a long time.
pub(crate) async fn closed() -> Error {
    // The checked constructor would make the pipe non-blocking for all who share it. A file
    // cannot be watched, and has no reader to lose.
    let copy = io::stdout().as_fd().try_clone_to_owned();
    if let Ok(stdout) = copy.and_then(pipe::Sender::from_owned_fd_unchecked)
        && stdout.ready(Interest::ERROR).await.is_ok()
    {
        return Error::quiet(ExitReason::Done);
    }
    std::future::pending().await
}

/// The JSON fields of some bytes.
#[derive(Serialize)]
pub(crate) struct Exact<'a> {
    base64: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
}

impl<'a> Exact<'a> {
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        Self { base64: BASE64_STANDARD.encode(bytes), text: str::from_utf8(bytes).ok() }
    }
}

/// Buffered standard output. Only [`Results::flush`] shows that all was written.
pub(crate) struct Results(BufWriter<Stdout>);

impl Results {
    pub(crate) fn new() -> Self {
        Self(BufWriter::with_capacity(BUFFER_BYTES, io::stdout()))
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.0.write_all(bytes).map_err(unwritable)
    }

    pub(crate) fn line(&mut self, text: impl Display) -> Result<(), Error> {
        writeln!(self.0, "{text}").map_err(unwritable)
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<(), Error> {
        serde_json::to_writer(&mut self.0, value).map_err(|error| unwritable(error.into()))?;
        self.bytes(b"\n")
    }

    /// Prints at once the number that a write got. JSON has it as `name`.
    pub(crate) fn receipt(&mut self, json: bool, name: &str, number: u64) -> Result<(), Error> {
        if json { self.line(format_args!(r#"{{"{name}":{number}}}"#)) } else { self.line(number) }?;
        self.flush()
    }

    /// The same for lines of input, each given as its own number and the one that it got.
    pub(crate) fn receipts(
        &mut self,
        json: bool,
        name: &str,
        lines: &[(u64, u64)],
    ) -> Result<(), Error> {
        for (line, number) in lines {
            match json {
                true => self.line(format_args!(r#"{{"line":{line},"{name}":{number}}}"#))?,
                false => self.line(number)?,
            }
        }
        self.flush()
    }

    /// Awaits `next`, and flushes if that means waiting. So results that are at hand share a
    /// write, and none sits in the buffer.
    pub(crate) async fn flushing<T>(&mut self, next: impl Future<Output = T>) -> Result<T, Error> {
        let mut next = pin!(next);
        if let Some(at_hand) = next.as_mut().now_or_never() {
            return Ok(at_hand);
        }
        self.flush()?;
        Ok(next.await)
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        self.0.flush().map_err(unwritable)
    }
}

fn unwritable(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::BrokenPipe => Error::quiet(ExitReason::Done),
        _ => Error::not_done(format!("cannot write to standard output: {error}")),
    }
}
