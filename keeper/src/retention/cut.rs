//! Finding where to trim one stream, and trimming it.

use futures_util::future::try_join;
use milonga_client::{Client, Error as LogError, Offset, StreamId};
use milonga_objects::{Error, Retention, Streams};

/// What a count has shown a stream to have beyond its limits.
pub(super) struct Excess {
    pub(super) id: StreamId,
    pub(super) retention: Retention,
    /// Its first entry.
    pub(super) first: Offset,
    /// All below this is too old.
    pub(super) old_below: Option<Offset>,
    /// What it has over its size.
    pub(super) bytes: u64,
}

pub(super) enum Outcome {
    Trimmed,
    /// It would be under its size without its first entry.
    WithinAnEntry,
    /// Another trim, a new retention or a backup came in between.
    Overtaken,
}

impl Excess {
    pub(super) async fn trim(&self, client: &Client, streams: &Streams) -> Result<Outcome, Error> {
        let mut below = self.old_below.unwrap_or(self.first);
        if self.bytes > 0 {
            let Some(by_size) = self.cut_by_size(client).await? else {
                return Ok(Outcome::Overtaken);
            };
            below = below.max(by_size);
        }
        if below <= self.first {
            return Ok(Outcome::WithinAnEntry);
        }
        // The mark goes no higher than it must. A reader that has had all that is dropped starts
        // there, and must not be told that a trim has overtaken it.
        let Some(last) = client.last_below(self.id, below).await? else {
            return Ok(Outcome::Overtaken);
        };
        // Asked last, so that however long the trim takes to arrive, all that it drops was past a
        // limit at a moment when that limit held.
        let is_held = async { Ok(client.is_history_held().await?) };
        if try_join(streams.retention(self.id), is_held).await? != (self.retention, false) {
            return Ok(Outcome::Overtaken);
        }
        client.trim_stream_unchecked(self.id, last.next()).await?;
        Ok(Outcome::Trimmed)
    }

    /// The highest offset that leaves the stream its size. Bytes are counted from its first entry,
    /// so after another's trim the offset would be too high, and there is none.
    async fn cut_by_size(&self, client: &Client) -> Result<Option<Offset>, LogError> {
        let below = client.offset_after(self.id, self.bytes).await?;
        if below <= self.first {
            return Ok(Some(below));
        }
        let (_, dropped) = client.measure(self.id, self.first..below).await?;
        let now = client.streams(self.id..=self.id).await?.pop();
        let kept = now.and_then(|usage| usage.bytes.checked_sub(dropped));
        Ok((kept >= self.retention.size).then_some(below))
    }
}
