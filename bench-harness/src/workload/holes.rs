//! How long the tokens of a dead client hold up a reader.

use std::time::{Duration, Instant};

use milonga_client::{Client, Offset, Slot, StreamId};
use serde::Serialize;

use crate::report::millis;
use crate::{Error, Result, Testbed};

const HOLES: u32 = 1000;
const HOLE_TIMEOUT: Duration = Duration::from_millis(100);

/// One reader's way past the holes.
#[derive(Debug, Serialize)]
pub struct Passage {
    /// Whether the tokens and the reader were a stream's, and not the whole log's.
    pub on_stream: bool,
    /// The tokens that were never written.
    pub holes: u32,
    /// How long the reader gave a writer.
    pub hole_timeout_ms: f64,
    /// From its first call until it had the entry after the holes.
    pub took_ms: f64,
    /// The same, in hole timeouts.
    pub hole_timeouts: f64,
}

/// Leaves holes on a stream and then on none, and times a reader of each.
pub async fn run(testbed: &mut Testbed) -> Result<Vec<Passage>> {
    testbed.own()?;
    Ok(vec![
        pass(testbed, Some(StreamId::random()), HOLES).await?,
        pass(testbed, None, HOLES).await?,
    ])
}

pub(crate) async fn pass(
    testbed: &Testbed,
    stream: Option<StreamId>,
    holes: u32,
) -> Result<Passage> {
    let config = testbed.endpoint.config().hole_timeout(HOLE_TIMEOUT);
    let (client, streams) = (Client::connect_with(config).await?, stream.as_slice());
    let layout = testbed.layout().await?;
    let sequencer = layout.sequencer.as_ref().expect("an epoch that is served has a sequencer");
    let dead = testbed.endpoint.dialer().peer(sequencer.address.clone());

    let before = client.multiappend(streams, "before").await?;
    let (first_hole, _) = dead.tokens(layout.epoch_id(), holes, streams).await?;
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
    Ok(Passage {
        on_stream: stream.is_some(),
        holes,
        hole_timeout_ms: millis(HOLE_TIMEOUT),
        took_ms: millis(took),
        hole_timeouts: took.div_duration_f64(HOLE_TIMEOUT),
    })
}
