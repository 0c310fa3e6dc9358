//! What a runtime can be told.

use std::time::Duration;

/// Longer than any caller waits, and short enough to add to an instant.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The settings of a [`Runtime`](crate::Runtime).
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) records_per_entry: usize,
    pub(crate) pad_to: usize,
    pub(crate) checkpoint_after: u64,
    pub(crate) decision_timeout: Duration,
    pub(crate) retry_for: Duration,
    pub(crate) transaction_lifetime: Duration,
    pub(crate) keep_views_for: Duration,
    pub(crate) seed: Option<u64>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            records_per_entry: 1024,
            pad_to: 0,
            checkpoint_after: 1 << 20,
            decision_timeout: Duration::from_millis(100),
            retry_for: Duration::from_secs(10),
            transaction_lifetime: Duration::from_secs(10),
            keep_views_for: Duration::from_secs(10),
            seed: None,
        }
    }
}

impl Config {
    /// How many updates and commits of concurrent callers may share an entry. The default is
    /// 1,024, and zero counts as one. No timer waits for company.
    pub fn records_per_entry(mut self, records: usize) -> Self {
        self.records_per_entry = records.max(1);
        self
    }

    /// The least history, in bytes, that is worth a checkpoint. It must also be half the size of
    /// the last one. The default is 1 MiB, and a view that is closing takes a sixteenth of it.
    pub fn checkpoint_after(mut self, bytes: u64) -> Self {
        self.checkpoint_after = bytes.clamp(1, 1 << 56);
        self
    }

    /// How long a view waits for the decision on a commit before it works the outcome out from the
    /// log. The default is 100 ms.
    pub fn decision_timeout(mut self, timeout: Duration) -> Self {
        self.decision_timeout = timeout.clamp(Duration::from_millis(1), FOREVER);
        self
    }

    /// How long [`Runtime::transact`](crate::Runtime::transact) retries conflicts. The default is
    /// 10 s.
    pub fn retry_for(mut self, duration: Duration) -> Self {
        self.retry_for = duration.min(FOREVER);
        self
    }

    /// How long this runtime's checkpoints keep the versions of keys. An older transaction may
    /// abort with no conflict, on an object with thousands of keys written. The default is 10 s.
    pub fn transaction_lifetime(mut self, lifetime: Duration) -> Self {
        self.transaction_lifetime = lifetime;
        self
    }

    /// How long a view follows the log after its last handle is dropped, so that opening the object
    /// again builds nothing. The default is 10 s. At most 1,024 views and about 256 MiB are kept so.
    pub fn keep_views_for(mut self, duration: Duration) -> Self {
        self.keep_views_for = duration.min(FOREVER);
        self
    }

    /// Pads each entry of updates to at least this size, which trades space for entries whose sizes
    /// are even, as the Tango paper's were. The default is no padding.
    pub fn pad_entries_to(mut self, bytes: usize) -> Self {
        self.pad_to = bytes.min(milonga_client::MAX_PAYLOAD);
        self
    }

    /// Takes all randomness from this seed and all time from tokio's clock, so that a test in a
    /// deterministic simulator replays exactly.
    ///
    /// No two runtimes of one log may ever have the same seed, or they take each other's updates
    /// for their own. So it is not for production.
    pub fn simulation_seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }
}
