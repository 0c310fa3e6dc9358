//! The commits that a replica has applied for a reader, who has yet to take them.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::sync::Notify;

use crate::lock;
use crate::playback::AppliedCommit;

/// With this many bytes unread, the replica reads no further.
const BACKLOG: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct CommitQueue {
    /// With their bytes.
    commits: Mutex<(VecDeque<AppliedCommit>, usize)>,
    taken: Notify,
}

fn cost(commit: &AppliedCommit) -> usize {
    let updates = commit.updates.iter().map(|update| size_of_val(update) + update.1.len());
    size_of_val(commit) + updates.sum::<usize>()
}

impl CommitQueue {
    pub(super) fn push(&self, commit: AppliedCommit) {
        let (commits, bytes) = &mut *lock(&self.commits);
        *bytes += cost(&commit);
        commits.push_back(commit);
    }

    pub(crate) fn pop(&self) -> Option<AppliedCommit> {
        let (commits, bytes) = &mut *lock(&self.commits);
        let commit = commits.pop_front()?;
        *bytes -= cost(&commit);
        self.taken.notify_one();
        Some(commit)
    }

    pub(super) async fn room(&self) {
        while lock(&self.commits).1 >= BACKLOG {
            self.taken.notified().await;
        }
    }
}
