//! Naming an update or a commit whose outcome is unknown, and finding it out later.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::{AppendId, Error as LogError, Offset};

use crate::core::RuntimeCore;
use crate::ids::Position;
use crate::record::{self, Body, LogRecord};
use crate::replica::ReplicaRole;
use crate::{Error, Runtime, fetch};

/// Names an update or a commit whose outcome is unknown, for [`Runtime::settle`]. As text it can be
/// kept, or given to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitId {
    entry: EntryId,
    /// Its record's place in that.
    index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EntryId {
    At(Offset),
    Unsettled(AppendId),
}

impl CommitId {
    pub(crate) fn at(Position { offset, index }: Position) -> Self {
        Self { entry: EntryId::At(offset), index }
    }

    pub(crate) fn within(append: AppendId, index: u32) -> Self {
        Self { entry: EntryId::Unsettled(append), index }
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry {
            EntryId::At(offset) => write!(f, "{offset}.{}", self.index),
            EntryId::Unsettled(append) => write!(f, "{append}.{}", self.index),
        }
    }
}

impl FromStr for CommitId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (entry, index) = text.trim().split_once('.')?;
            let offset = entry.parse().ok().filter(|it| *it < Offset::END).map(EntryId::At);
            let entry = offset.or_else(|| entry.parse().ok().map(EntryId::Unsettled))?;
            Some(Self { entry, index: index.parse().ok()? })
        };
        parse().ok_or_else(|| "it is not the id of a commit, such as 1042-3-9f86d081.0".into())
    }
}

impl Runtime {
    /// Finds out from the log what came of a call whose outcome [was unknown](Error::commit_id).
    /// Gives its offset if it was applied, and none if it never will be. Any process can ask.
    ///
    /// It fails with [`Error::Forgotten`] once the object's [history](crate::History) no longer
    /// reaches back that far.
    pub async fn settle(&self, id: CommitId) -> Result<Option<Offset>, Error> {
        settle(self.core(), id).await
    }
}

fn settle(core: &Arc<RuntimeCore>, id: CommitId) -> BoxFuture<'_, Result<Option<Offset>, Error>> {
    async move {
        let forgotten = || Error::Forgotten("the log".into());
        let offset = match id.entry {
            EntryId::At(offset) => offset,
            EntryId::Unsettled(append) => match core.client.settle(append).await {
                Ok(Some(offset)) => offset,
                Ok(None) => return Ok(None),
                Err(LogError::OutcomeUnknown { .. }) => return Err(forgotten()),
                Err(error) => return Err(error.into()),
            },
        };
        let entry = fetch::entry(&core.client, offset, "commit").await?.ok_or_else(forgotten)?;
        let written = || {
            let record = *record::split_entry(&entry).ok()?.1.get(id.index as usize)?;
            let Body::Commit(commit) = LogRecord::decode(record).ok()?.body else { return None };
            Some(commit.writes.first()?.object)
        };
        let object = written().ok_or_else(|| Error::Decode(format!("{id} names no commit")))?;

        // Whatever plays one object that it writes learns the outcome for all.
        let from = Position { offset, index: id.index };
        let role = ReplicaRole::Feed { from, stop: from.next(), view_type: None };
        core.look_up(|_| ()).await?;
        let replica = core.replica(object, &core.name_of(object), role);
        replica.sync().await?;
        match replica.commits.pop() {
            Some(_) => Ok(Some(offset)),
            None => replica.check_live().map(|()| None),
        }
    }
    .boxed()
}
