//! What a queue does with messages that fail.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::lease::MAX_TTL;

/// The settings of a [`Queue`](super::Queue). They are stored with it, for all its workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueSettings {
    /// The deliveries after which a message is a dead letter. One that runs out counts. 5 by default.
    pub attempts: u32,
    /// The pause after the first failure. It doubles with each. 100 ms by default.
    pub backoff: Duration,
    /// The longest such pause, up to a day. A minute by default.
    pub longest_backoff: Duration,
    /// Whether a group waits until its dead letter is requeued or discarded, as it does by default,
    /// or moves on.
    pub waits_for_dead: bool,
    /// How many of the latest pushes' keys are remembered. A million by default.
    pub keys_kept: u64,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            attempts: 5,
            backoff: Duration::from_millis(100),
            longest_backoff: Duration::from_secs(60),
            waits_for_dead: true,
            keys_kept: 1_000_000,
        }
    }
}

impl QueueSettings {
    pub(super) fn check(&self) -> Result<(), String> {
        match self {
            Self { attempts: 0, .. } => Err("a message needs at least one attempt".into()),
            Self { keys_kept: 0, .. } => Err("at least one key must be kept".into()),
            _ if self.longest_backoff > MAX_TTL => Err("a backoff can last a day".into()),
            _ => Ok(()),
        }
    }

    pub(super) fn pause_after(&self, failures: u32) -> Duration {
        let factor = 2u32.saturating_pow(failures.saturating_sub(1));
        self.backoff.saturating_mul(factor).min(self.longest_backoff).min(MAX_TTL)
    }
}
