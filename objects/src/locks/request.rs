//! What a caller asks of a table of locks.

use std::collections::BTreeMap;
use std::time::Duration;

use milonga_runtime::limits::MAX_NAME;

use super::error::LockError;
use super::view::{ClaimRecord, LockMode};
use crate::lease;

const MAX_LOCKS: usize = 1024;

/// One lock, or several that are taken at once, all or none.
#[derive(Clone, Debug)]
#[must_use]
pub struct LockRequest {
    locks: BTreeMap<String, LockMode>,
    label: String,
    pub(super) ttl: Duration,
    pub(super) longest_hold: Option<Duration>,
}

impl From<&str> for LockRequest {
    fn from(name: &str) -> Self {
        Self::new(name, LockMode::Exclusive)
    }
}

impl LockRequest {
    /// Asks for one lock.
    pub fn new(name: impl Into<String>, mode: LockMode) -> Self {
        let locks = BTreeMap::from([(name.into(), mode)]);
        Self { locks, label: String::new(), ttl: lease::DEFAULT_TTL, longest_hold: None }
    }

    /// Asks for another too. One that is named twice is taken in the stronger mode.
    pub fn and(mut self, name: impl Into<String>, mode: LockMode) -> Self {
        let wanted = self.locks.entry(name.into()).or_insert(mode);
        *wanted = mode.max(*wanted);
        self
    }

    /// How long a holder or waiter that has died keeps its place: from 10 ms to a day, and 10 s by
    /// default. One that lives renews by itself.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    /// Stops renewing this long after the grant, for a holder that lives but may hang.
    pub fn longest_hold(self, limit: Duration) -> Self {
        Self { longest_hold: Some(limit), ..self }
    }

    /// Says who is asking, for [`Locks::list`](super::Locks::list).
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    pub(super) fn claim(&self) -> Result<ClaimRecord, LockError> {
        lease::check_ttl(self.ttl).map_err(LockError::Invalid)?;
        let fault = if self.locks.len() > MAX_LOCKS {
            format!("at most {MAX_LOCKS} locks can be taken at once")
        } else if self.locks.keys().any(|name| !(1..=MAX_NAME).contains(&name.len())) {
            format!("a lock's name must have 1 to {MAX_NAME} bytes")
        } else if self.label.len() > MAX_NAME {
            format!("a label can have {MAX_NAME} bytes")
        } else if self.longest_hold == Some(Duration::ZERO) {
            "the longest hold must be above zero".into()
        } else {
            return Ok(ClaimRecord {
                locks: self.locks.clone(),
                label: self.label.clone(),
                token: None,
            });
        };
        Err(LockError::Invalid(fault))
    }
}
