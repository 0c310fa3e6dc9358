//! Long polling.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::limits::MAX_WAIT;

/// How long a request may wait at the server for what it asks. The server may answer sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    millis: u32,
}

impl Wait {
    /// Answer at once.
    pub const NONE: Self = Self { millis: 0 };

    /// The wait, cut to [`MAX_WAIT`].
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis.into()).min(MAX_WAIT)
    }
}

impl From<Duration> for Wait {
    fn from(wait: Duration) -> Self {
        Self { millis: wait.min(MAX_WAIT).as_micros().div_ceil(1000) as u32 }
    }
}
