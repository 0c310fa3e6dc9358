//! Standard input, whole or as lines that are each sent on.

mod lines;
pub(crate) mod pipeline;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use tokio::io::{AsyncReadExt, Stdin, stdin};

use self::lines::Lines;
use crate::error::Error;

/// Its lines, each of at most `limit` bytes.
pub(crate) fn lines(limit: usize) -> Lines<Stdin> {
    Lines::new(stdin(), limit)
}

/// All of it, byte for byte. `remedy` is the advice if that is over `limit`.
pub(crate) async fn whole(limit: usize, remedy: &str) -> Result<Vec<u8>, Error> {
    let mut input = Vec::new();
    let read = stdin().take(limit as u64 + 1).read_to_end(&mut input).await;
    read.map_err(|error| Error::not_done(format!("cannot read standard input: {error}")))?;
    if input.len() > limit {
        let complaint = format!("the input is over the limit of {limit} bytes; {remedy}");
        return Err(Error::not_done(complaint));
    }
    Ok(input)
}

/// An argument's bytes, or standard input for `-`.
pub(crate) async fn value(argument: OsString, limit: usize) -> Result<Vec<u8>, Error> {
    if argument == "-" { whole(limit, "split it").await } else { Ok(argument.into_vec()) }
}
