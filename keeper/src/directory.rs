//! Noticing that a forced trim has destroyed the directory of objects.
//!
//! A view that had caught up is told nothing of that, and would go on with objects that are gone.
//! Other programs are restarted after such a trim, but nobody restarts a keeper.

use std::time::Duration;

use futures_util::future::try_join;
use milonga_client::{Client, Error, Offset};
use milonga_protocol::wire::object_streams::{DIRECTORY, anchors, records};
use tokio::time::sleep;

const PERIOD: Duration = Duration::from_secs(1);

/// What a new view of the directory would start from.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    Nothing,
    /// Until it has a checkpoint, only a trim of the log drops its first record.
    Record(Offset),
    Checkpoint,
}

async fn start(client: &Client) -> Result<Start, Error> {
    let usage = |stream| client.streams(stream..=stream);
    let (records, anchors) = try_join(usage(records(DIRECTORY)), usage(anchors(DIRECTORY))).await?;
    Ok(match records.first() {
        _ if !anchors.is_empty() => Start::Checkpoint,
        Some(records) => Start::Record(records.first),
        None => Start::Nothing,
    })
}

/// Ends once the directory has lost what it started from.
pub(crate) async fn destroyed(client: &Client) {
    let mut before = Start::Nothing;
    loop {
        // Every duty reports a cluster that does not answer.
        if let Ok(now) = start(client).await {
            if before != Start::Nothing && now != Start::Checkpoint && now != before {
                return;
            }
            before = now;
        }
        sleep(PERIOD).await;
    }
}
