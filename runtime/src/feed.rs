//! Following an object's commits from a position in the log.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::Offset;
use serde::{Deserialize, Serialize};

use crate::ids::Position;
use crate::playback::AppliedCommit;
use crate::raw_handle::RawHandle;
use crate::replica::{ReplicaHandle, ReplicaRole};
use crate::{Change, Error, Handle, Object, encoding};

/// Where a [`Feed`] starts. It is an offset, or a place among the commits that share one, which as
/// text is `1042.3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FeedPosition(Position);

impl FeedPosition {
    /// The offset that it is at, or within.
    pub fn offset(self) -> Offset {
        self.0.offset
    }
}

impl From<Offset> for FeedPosition {
    fn from(offset: Offset) -> Self {
        Self(Position::first_at(offset))
    }
}

impl fmt::Display for FeedPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Position { offset, index: 0 } => write!(f, "{offset}"),
            Position { offset, index } => write!(f, "{offset}.{index}"),
        }
    }
}

impl FromStr for FeedPosition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (offset, index) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
        match (offset.parse(), index.parse()) {
            (Ok(offset), Ok(index)) if offset < Offset::END => Ok(Self(Position { offset, index })),
            _ => Err("it is not a position in a feed, such as 1042 or 1042.3".into()),
        }
    }
}

/// What one transaction, or one plain update, did to an object.
#[non_exhaustive]
pub struct Committed<O: Object> {
    /// In the order in which they were applied. There is at least one.
    pub changes: Vec<Change<O>>,
    /// A feed from here gives exactly the commits after this one.
    pub resume: FeedPosition,
}

/// The commits that changed one object, in order, from some position on.
///
/// It plays a view of its own, from the last checkpoint before that position, and only as fast as
/// it is read.
pub struct Feed<O> {
    raw: RawFeed,
    object: PhantomData<fn() -> O>,
}

struct RawFeed {
    handle: Arc<RawHandle>,
    from: Position,
    /// None until the first call.
    replica: Option<Arc<ReplicaHandle>>,
}

impl<O> fmt::Debug for Feed<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("name", &self.raw.handle.name).finish_non_exhaustive()
    }
}

impl<O: Object> Handle<O> {
    /// The commits from a position on: one that [`Committed::resume`] gave, perhaps in another
    /// process, or an offset, as of which [`Runtime::open_at`](crate::Runtime::open_at) shows the
    /// object. Offset 0 stands for its creation. The handle need not host it.
    pub fn feed(&self, from: impl Into<FeedPosition>) -> Feed<O> {
        let raw = RawFeed { handle: self.raw.clone(), from: from.into().0, replica: None };
        Feed { raw, object: PhantomData }
    }
}

impl<O: Object> Feed<O> {
    /// Waits for the next commit. Its future can be dropped without missing one.
    ///
    /// It never skips: if the object's [history](crate::History) no longer has the next, it fails
    /// with [`Error::Forgotten`].
    pub async fn next(&mut self) -> Result<Committed<O>, Error> {
        let AppliedCommit { next, updates } = self.raw.next().await?;
        let mut changes = Vec::with_capacity(updates.len());
        for (place, update, output) in updates {
            let output = output.typed();
            changes.push(Change { place, update: encoding::decode(&update)?, output });
        }
        Ok(Committed { changes, resume: FeedPosition(next) })
    }
}

impl RawFeed {
    fn next(&mut self) -> BoxFuture<'_, Result<AppliedCommit, Error>> {
        async move {
            let RawHandle { runtime, id, name, view_type, .. } = &*self.handle;
            if self.replica.is_none() {
                // It is of an earlier object with this name, whose end the reader has not seen.
                if self.from > Position::default() && self.from.offset <= id.born {
                    return Err(self.handle.forgotten());
                }
                // A position that the log has yet to reach would hide the commits before it.
                runtime.client().pin(self.from.settled_end()).await?;
            }
            let (from, stop, view_type) = (self.from, Position::END, Some(*view_type));
            let role = ReplicaRole::Feed { from, stop, view_type };
            let replica =
                self.replica.get_or_insert_with(|| runtime.core().replica(*id, name, role));
            let mut progress = replica.progress();
            loop {
                // Asked first, so that the commits before a failure are all given.
                let health = replica.check_readable();
                match replica.commits.pop() {
                    Some(commit) if commit.updates.is_empty() => {}
                    Some(commit) => return Ok(commit),
                    None => {
                        health?;
                        progress.changed().await;
                    }
                }
            }
        }
        .boxed()
    }
}
