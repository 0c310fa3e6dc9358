//! Values of any size, as runs of entries.
//!
//! serde is synchronous, so a value of more than one chunk is coded on a blocking thread, a few
//! chunks ahead of the log or behind it.

use std::io;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_client::{Client, Offset, Slot, StreamId};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::Error;

const CHUNK: usize = 512 << 10;
/// More would only make the object's own updates queue behind the checkpoint.
const WRITES_IN_FLIGHT: usize = 4;
const READS_IN_FLIGHT: usize = 16;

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

impl io::Read for ChunkReader {
    #[inline]
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty()
            && let Some(rest) = &mut self.rest
        {
            self.chunk = rest.blocking_recv().unwrap_or_default();
        }
        let count = output.len().min(self.chunk.len());
        output[..count].copy_from_slice(&self.chunk[..count]);
        self.chunk.advance(count);
        Ok(count)
    }
}

/// Appends what `write` writes, and gives the offsets of the chunks, in order, and their size.
pub(super) async fn save(
    client: &Client,
    stream: StreamId,
    write: impl Fn(&mut ChunkWriter) -> Result<(), Error> + Send + 'static,
) -> Result<(Vec<Offset>, u64), Error> {
    let append = |chunk: Vec<u8>| async move {
        let size = chunk.len() as u64;
        Ok::<_, Error>((client.multiappend(&[stream], chunk).await?, size))
    };
    if let Some(chunk) = ChunkWriter::bounded(CHUNK, &write)? {
        return append(chunk).await.map(|(offset, size)| (vec![offset], size));
    }
    let (full, mut chunks) = mpsc::channel(1);
    let encoder = spawn_blocking(move || {
        let mut writer =
            ChunkWriter { chunk: Vec::new(), limit: CHUNK, full: Some(full), overflowed: false };
        write(&mut writer)?;
        writer.pass_on().map_err(|error| Error::Encode(error.to_string()))
    });
    let appends = stream::poll_fn(move |cx| chunks.poll_recv(cx)).map(append);
    let appended: Vec<_> = appends.buffered(WRITES_IN_FLIGHT).try_collect().await?;
    finish(encoder).await?;
    let size = appended.iter().map(|(_, size)| size).sum();
    Ok((appended.into_iter().map(|(offset, _)| offset).collect(), size))
}

/// What `read` makes of these chunks, or none if one has been trimmed.
pub(super) async fn load<T: Send + 'static>(
    client: &Client,
    offsets: &[Offset],
    read: impl FnOnce(&mut ChunkReader) -> Result<T, Error> + Send + 'static,
) -> Result<Option<T>, Error> {
    let fetch = |offset: Offset| async move {
        match client.read(offset).await? {
            Slot::Data(chunk) => Ok(Some(chunk)),
            Slot::Trimmed => Ok(None),
            _ => Err(Error::Decode(format!("offset {offset} does not hold a checkpoint's chunk"))),
        }
    };
    if let [only] = offsets {
        return fetch(*only).await?.map(|chunk| read(&mut chunk.into())).transpose();
    }
    let (fetched, rest) = mpsc::channel(READS_IN_FLIGHT);
    let decoder =
        spawn_blocking(move || read(&mut ChunkReader { chunk: Bytes::new(), rest: Some(rest) }));
    let mut chunks = stream::iter(offsets.to_vec()).map(fetch).buffered(READS_IN_FLIGHT);
    while let Some(chunk) = chunks.try_next().await? {
        let Some(chunk) = chunk else { return Ok(None) };
        if fetched.send(chunk).await.is_err() {
            break;
        }
    }
    drop(fetched);
    finish(decoder).await.map(Some)
}

/// A panic in the object's serde code goes on here, as it would have for a small value.
async fn finish<T>(coder: JoinHandle<Result<T, Error>>) -> Result<T, Error> {
    match coder.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::Closed),
    }
}
