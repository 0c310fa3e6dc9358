//! What ties a session to the process that serves it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::lease::LeaseId;

/// What lets a session be attached again.
pub type Password = [u8; 16];

/// A session, and the number of one of its connections, from zero. Once the session has been
/// attached again, the writes of the earlier attachment are refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment(pub LeaseId, pub u64);

/// For how long after a renewal its sender may take a session's client to be alive without saying
/// so in the log. Clients ping, and programs renew, at a third of their timeout.
pub fn grace(timeout: Duration) -> Duration {
    timeout / 2
}
