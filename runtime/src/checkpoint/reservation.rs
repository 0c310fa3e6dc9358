//! Setting room aside for a checkpoint, so that those which do not fit together go one at a time.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::core::RuntimeCore;

/// A checkpoint of at most this many bytes needs none.
const NEGLIGIBLE: u64 = 256 << 10;
/// How long one lasts, and so how long a host that dies holds the others up.
const TERM: Duration = Duration::from_secs(3);
const RENEWAL: Duration = Duration::from_secs(1);
/// It outlasts its checkpoint by about as long as drives take to free what that has trimmed.
const LINGER: Duration = Duration::from_millis(500);

/// Does `work` once there is room for it. It appends at most `bytes`, and says whether it did.
pub(super) async fn with_room(
    core: &RuntimeCore,
    bytes: u64,
    work: BoxFuture<'_, Result<bool, Error>>,
) -> Result<bool, Error> {
    if bytes <= NEGLIGIBLE {
        return work.await;
    }
    let id = core.random();
    let reserve = |time| core.client.reserve_space(id, bytes, time);
    reserve(TERM).await?;
    // A new sequencer learns of it this way. If one refuses, to go on is still the quickest way out.
    let renew = async {
        loop {
            sleep(RENEWAL).await;
            let _ = reserve(TERM).await;
        }
    };
    let result = tokio::select! {
        biased;
        result = work => result,
        never = renew => never,
    };
    let linger = if result == Ok(false) { Duration::ZERO } else { LINGER };
    let _ = timeout(LINGER, reserve(linger)).await;
    result
}
