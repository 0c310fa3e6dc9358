//! Writing a large checkpoint slowly enough that its object's callers hardly notice.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::sleep;

use crate::lock;
use crate::replica::Replica;

/// Several times as long as a chunk takes to encode and to store.
const REST: Duration = Duration::from_millis(5);
/// It rests only while it has moved this many times the bytes that history has gained. Each byte is
/// written and read back, so resting lets history grow by at most half the checkpoint's size.
const LEAD: u64 = 4;

pub(super) struct Pace<'a> {
    replica: &'a Replica,
    /// The bytes of history when the checkpoint began.
    start: u64,
    /// The same at the last chunk, and the bytes of the chunks so far.
    progress: Mutex<(u64, u64)>,
}

impl<'a> Pace<'a> {
    pub(super) fn new(replica: &'a Replica, start: u64) -> Self {
        Self { replica, start, progress: Mutex::new((start, 0)) }
    }

    /// Rests after a chunk, if the object has been written since the last.
    pub(super) async fn after(&self, chunk: usize) {
        let played = self.replica.inspect(|playback| playback.applied().played);
        let played = played.unwrap_or(self.start);
        let should_rest = {
            let (last, moved) = &mut *lock(&self.progress);
            *moved += chunk as u64;
            std::mem::replace(last, played) < played
                && played.saturating_sub(self.start) * LEAD < *moved
        };
        if should_rest {
            sleep(REST).await;
        }
    }
}
