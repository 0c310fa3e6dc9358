//! The one writer and the one reader of views, so that each view's serde code is compiled once.
//!
//! serde is synchronous, so they block on a channel where a view has more than one chunk.

use std::io;

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

use crate::Error;

/// Gathers bytes, and passes on or refuses those past its limit.
pub(crate) struct ChunkWriter {
    chunk: Vec<u8>,
    limit: usize,
    full: Option<mpsc::Sender<Vec<u8>>>,
    overflowed: bool,
}

impl ChunkWriter {
    /// What `write` writes, or none if that is over `limit`.
    pub(crate) fn bounded(
        limit: usize,
        write: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let mut writer = Self { chunk: Vec::new(), limit, full: None, overflowed: false };
        match write(&mut writer) {
            _ if writer.overflowed => Ok(None),
            result => result.map(|()| Some(writer.chunk)),
        }
    }

    /// Sends all that `write` writes to `full`, in chunks of `limit` bytes.
    pub(crate) fn stream(
        limit: usize,
        full: mpsc::Sender<Vec<u8>>,
        write: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut writer = Self { chunk: Vec::new(), limit, full: Some(full), overflowed: false };
        write(&mut writer)?;
        writer.pass_on().map_err(|error| Error::Encode(error.to_string()))
    }

    #[cold]
    fn pass_on(&mut self) -> io::Result<()> {
        self.overflowed = true;
        let full = self.full.as_ref().ok_or(io::ErrorKind::FileTooLarge)?;
        let chunk = std::mem::replace(&mut self.chunk, Vec::with_capacity(self.limit));
        full.blocking_send(chunk).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl io::Write for ChunkWriter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() == self.limit && !bytes.is_empty() {
            self.pass_on()?;
        }
        let count = bytes.len().min(self.limit - self.chunk.len());
        self.chunk.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    #[inline]
    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while bytes.len() > self.limit - self.chunk.len() {
            bytes = &bytes[self.write(bytes)?..];
        }
        self.chunk.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct ChunkReader {
    chunk: Bytes,
    rest: Option<mpsc::Receiver<Bytes>>,
}

impl From<Bytes> for ChunkReader {
    fn from(chunk: Bytes) -> Self {
        Self { chunk, rest: None }
    }
}

impl From<mpsc::Receiver<Bytes>> for ChunkReader {
    fn from(rest: mpsc::Receiver<Bytes>) -> Self {
        Self { chunk: Bytes::new(), rest: Some(rest) }
    }
}

impl ChunkReader {
    /// Takes the next byte if it is this one.
    pub(super) fn eat(&mut self, byte: u8) -> bool {
        self.refill();
        let is_next = self.chunk.first() == Some(&byte);
        self.chunk.advance(is_next.into());
        is_next
    }

    fn refill(&mut self) {
        if self.chunk.is_empty()
            && let Some(rest) = &mut self.rest
        {
            self.chunk = rest.blocking_recv().unwrap_or_default();
        }
    }
}

impl io::Read for ChunkReader {
    // Not inline: it would be copied into the code of every field of every view.
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        self.refill();
        let count = output.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut output[..count]);
        Ok(count)
    }
}
