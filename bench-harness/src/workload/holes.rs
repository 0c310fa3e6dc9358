//! How long the tokens of a dead client hold up a reader.

use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use milonga_client::{Client, Offset, Slot, StreamId};
use serde::Serialize;

use crate::arithmetic::millis;
use crate::report::LabelledLines;
use crate::report::text::milliseconds;
use crate::words::grouped;
use crate::{Error, Result, Testbed};

const HOLE_TIMEOUT: Duration = Duration::from_millis(100);

/// One reader's way past the holes.
#[derive(Debug, Serialize)]
pub(crate) struct HoleStall {
    /// Whether the tokens and the reader were a stream's, and not the whole log's.
    pub(crate) on_stream: bool,
    /// The tokens that were never written.
    pub(crate) holes: u32,
    /// How long the reader gave a writer.
    pub(crate) hole_timeout_ms: f64,
    /// From its first call until it had the entry after the holes.
    pub(crate) took_ms: f64,
    /// The same, in hole timeouts.
    pub(crate) hole_timeouts: f64,
}

impl HoleStall {
    pub(super) fn describe(&self, lines: &mut LabelledLines) {
        let place = if self.on_stream { "on a stream" } else { "on no stream" };
        let (took, timeouts) = (milliseconds(self.took_ms), self.hole_timeouts);
        lines.add_heading(format!("{} holes {place}", grouped(self.holes.into())));
        lines.add("  passed in", format!("{took}, or {timeouts:.2} hole timeouts"));
    }
}

/// Leaves `holes` on a temporary cluster's log, and times a reader of `stream`, or of the whole log.
pub(crate) fn pass(
    testbed: &Testbed,
    stream: Option<StreamId>,
    holes: u32,
) -> LocalBoxFuture<'_, Result<HoleStall>> {
    Box::pin(async move {
        let config = testbed.endpoint.config().hole_timeout(HOLE_TIMEOUT);
        let (client, streams) = (Client::connect_with(config).await?, stream.as_slice());
        let layout = testbed.layout().await?;
        let sequencer = layout.sequencer.as_ref().expect("an epoch that is served has a sequencer");
        let dead = testbed.endpoint.dialer().peer(sequencer.address.clone());

        let before = client.multiappend(streams, "before").await?;
        let last = stream.map(|stream| (stream, holes - 1));
        let first_hole = dead.tokens(layout.epoch_id(), holes, last.as_slice()).await?.first;
        let after = client.multiappend(streams, "after").await?;

        let start = Instant::now();
        let mut reader = match stream {
            Some(stream) => client.read_stream(stream, Some(before)),
            None => client.read_log(Some(before)),
        };
        for expected in [before, after] {
            if reader.next().await?.map(|record| record.offset) != Some(expected) {
                return Err(Error::Violation(format!(
                    "a reader missed the entry at offset {expected}"
                )));
            }
        }
        let took = start.elapsed();

        // A reader that had only skipped the holes could miss an entry that landed in one later.
        for offset in (first_hole.0..).take(holes as usize).map(Offset) {
            if client.read(offset).await? != Slot::Junk {
                return Err(Error::Violation(format!("a reader passed offset {offset} unfilled")));
            }
        }
        Ok(HoleStall {
            on_stream: stream.is_some(),
            holes,
            hole_timeout_ms: millis(HOLE_TIMEOUT),
            took_ms: millis(took),
            hole_timeouts: took.div_duration_f64(HOLE_TIMEOUT),
        })
    })
}
