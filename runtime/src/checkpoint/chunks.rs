//! Values of any size, as runs of entries.
//!
//! serde is synchronous, so a value of more than one chunk is coded on a blocking thread, a few
//! chunks ahead of the log or behind it. A simulation has no such threads, and codes it whole.

use bytes::Bytes;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use milonga_client::{Client, Offset, StreamId};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::pace::Pace;
use crate::core::RuntimeCore;
use crate::encoding::{ChunkReader, ChunkWriter};
use crate::{Error, fetch};

/// With their headers, these fill a drive's zones evenly.
const CHUNK: usize = 504 << 10;
/// Simulated drives have small zones.
const SIMULATED_CHUNK: usize = 32 << 10;
/// More would only make the object's own updates queue behind the checkpoint.
const IN_FLIGHT: usize = 2;
/// For a view that is being loaded, which has no updates to hold up.
const READS_IN_FLIGHT: usize = 16;
/// What an error calls a chunk.
const WHAT: &str = "chunk of a checkpoint";

type WriteValue = dyn Fn(&mut ChunkWriter) -> Result<(), Error> + Send;

/// Appends what `write` writes, and gives the offsets of the chunks, in order, and their size.
pub(super) fn save<'a>(
    core: &'a RuntimeCore,
    stream: StreamId,
    pace: &'a Pace<'_>,
    write: Box<WriteValue>,
) -> BoxFuture<'a, Result<(Vec<Offset>, u64), Error>> {
    async move {
        let append = |chunk: Vec<u8>| async move {
            let size = chunk.len() as u64;
            Ok::<_, Error>((core.checkpointing.multiappend(&[stream], chunk).await?, size))
        };
        let (most, chunk) =
            if core.is_simulated() { (usize::MAX, SIMULATED_CHUNK) } else { (CHUNK, CHUNK) };
        let (chunks, encoder) = match ChunkWriter::bounded(most, &write)? {
            Some(whole) if whole.len() <= chunk => {
                return append(whole).await.map(|(offset, size)| (vec![offset], size));
            }
            Some(whole) => {
                (stream::iter(Vec::from_iter(whole.chunks(chunk).map(Vec::from))).boxed(), None)
            }
            None => {
                let (full, mut chunks) = mpsc::channel(1);
                let encoder = spawn_blocking(move || ChunkWriter::stream(CHUNK, full, write));
                (stream::poll_fn(move |cx| chunks.poll_recv(cx)).boxed(), Some(encoder))
            }
        };
        let paced = chunks.then(|chunk: Vec<u8>| pace.after(chunk.len()).map(|()| chunk)).boxed();
        let appended: Vec<_> = paced.map(append).buffered(IN_FLIGHT).try_collect().await?;
        OptionFuture::from(encoder.map(finish)).await.transpose()?;
        let size = appended.iter().map(|(_, size)| size).sum();
        Ok((appended.into_iter().map(|(offset, _)| offset).collect(), size))
    }
    .boxed()
}

/// What `read` makes of these chunks, or none if one has been trimmed.
pub(super) async fn load<T: Send + 'static>(
    core: &RuntimeCore,
    offsets: &[Offset],
    pace: Option<&Pace<'_>>,
    read: impl FnOnce(&mut ChunkReader) -> Result<T, Error> + Send + 'static,
) -> Result<Option<T>, Error> {
    let client = &core.client;
    if offsets.len() == 1 || core.is_simulated() {
        let mut whole = Vec::new();
        for offset in offsets {
            let Some(chunk) = fetch::entry(client, *offset, WHAT).await? else { return Ok(None) };
            whole.extend_from_slice(&chunk);
        }
        return read(&mut Bytes::from(whole).into()).map(Some);
    }
    let (fetched, chunks) = mpsc::channel(pace.map_or(READS_IN_FLIGHT, |_| IN_FLIGHT));
    let decoder = spawn_blocking(move || read(&mut chunks.into()));
    if feed(client, offsets.to_vec(), pace, fetched).await? {
        finish(decoder).await.map(Some)
    } else {
        Ok(None)
    }
}

/// Sends the chunks for as long as they are taken, and reads as many ahead as the channel holds. Says
/// false if one has been trimmed.
fn feed<'a>(
    client: &'a Client,
    offsets: Vec<Offset>,
    pace: Option<&'a Pace<'_>>,
    fetched: mpsc::Sender<Bytes>,
) -> BoxFuture<'a, Result<bool, Error>> {
    async move {
        let fetches = stream::iter(offsets).map(|offset| fetch::entry(client, offset, WHAT));
        let mut chunks = fetches.buffered(fetched.max_capacity());
        while let Some(chunk) = chunks.try_next().await? {
            let Some(chunk) = chunk else { return Ok(false) };
            OptionFuture::from(pace.map(|pace| pace.after(chunk.len()))).await;
            if fetched.send(chunk).await.is_err() {
                break;
            }
        }
        Ok(true)
    }
    .boxed()
}

/// A panic in the object's serde code goes on here, as it would have for a small value.
async fn finish<T>(coder: JoinHandle<Result<T, Error>>) -> Result<T, Error> {
    match coder.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::Closed),
    }
}
