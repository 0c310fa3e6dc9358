//! Looking into a queue.

use std::time::{Duration, SystemTime};

use milonga_runtime::Error;
use serde::de::DeserializeOwned;

use super::Queue;
use super::backlog::{Id, StoredMessage};
use super::view::QueueView;

/// A [`Queue`] at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The messages that are neither done nor dead. Those not counted below wait for their group.
    pub depth: usize,
    /// Those that a worker could have now.
    pub ready: usize,
    /// Those that workers have.
    pub claimed: usize,
    /// Those that pause before a retry.
    pub retrying: usize,
    /// The dead letters.
    pub dead: usize,
    /// The first to be pushed of those that are neither done nor dead.
    pub oldest: Option<MessageInfo>,
}

/// A message, without its body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MessageInfo {
    /// What its push returned.
    pub id: u64,
    /// Its group.
    pub group: Option<String>,
    /// When it was pushed, by its writer's clock.
    pub pushed: SystemTime,
    /// How many of its deliveries have failed.
    pub failures: u32,
    /// Why the last of those did.
    pub cause: String,
}

fn describe(
    id: Id,
    StoredMessage { group, pushed, failures, cause, .. }: StoredMessage,
) -> MessageInfo {
    let pushed = SystemTime::UNIX_EPOCH + Duration::from_millis(pushed);
    MessageInfo { id, group, pushed, failures, cause }
}

impl<T> Queue<T> {
    /// Its depth, its claims and its oldest message.
    pub async fn status(&self) -> Result<QueueStatus, Error> {
        let status = |view: &QueueView| {
            let claimed = view.holds.iter().filter(|(_, hold)| hold.is_claim).count();
            QueueStatus {
                depth: view.backlog.messages.len(),
                ready: view.backlog.ready(),
                claimed,
                retrying: view.holds.len() - claimed,
                dead: view.dead.len(),
                oldest: view.backlog.messages.from(0).next().map(|(id, it)| describe(id, it)),
            }
        };
        self.handle.read(status).await
    }

    /// Up to `limit` dead letters from the id `first` on, each with its body if that is a `T`.
    pub async fn dead_letters(
        &self,
        first: u64,
        limit: usize,
    ) -> Result<Vec<(MessageInfo, Result<T, Error>)>, Error>
    where
        T: DeserializeOwned,
    {
        let dead = self.handle.read(|view| view.dead.clone()).await?;
        let open = |(id, message): (Id, StoredMessage)| {
            let body = message.body.decode();
            (describe(id, message), body)
        };
        Ok(dead.from(first).take(limit).map(open).collect())
    }
}
