//! How old the log's offsets are, at least.
//!
//! A wall clock can be ahead by any amount, and a process may not live long enough to time
//! anything itself. So ages are counted on the monotonic clocks of sequencers, and added up in the
//! log, on a stream that all objects share. Time between the last entry there and the start of an
//! epoch is not counted. Each entry is whole and true by itself, so writers need no turns, and to
//! lose one only makes offsets seem younger.

use std::time::Duration;

use milonga_client::{Client, EpochId, Error as LogError, Offset};
use milonga_protocol::wire::object_streams::AGES;
use serde::{Deserialize, Serialize};

use crate::{Error, encoding};

/// An offset is taken for younger than it is by at most one part in this many, which keeps the
/// points to a few hundred.
const PRECISION: u32 = 16;

/// How old the log's offsets were at least, at one moment. See
/// [`Runtime::ages`](crate::Runtime::ages).
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ages {
    epoch: EpochId,
    epoch_age: Duration,
    /// All below each offset is at least that old. The oldest is first.
    points: Vec<(Offset, Duration)>,
}

impl Ages {
    /// The ages now, where all below `end` has been written. They are left in the log for the next.
    pub(crate) async fn record(client: &Client, end: Offset) -> Result<Self, Error> {
        let mut ages = Self::last(client).await?;
        ages.advance(client.epoch_age().await?, end);
        // Forgetting must go on when the log is full, since it makes room.
        if let Err(error) = ages.store(client).await {
            tracing::warn!("the age of history was not recorded, so it is kept longer: {error}");
        }
        Ok(ages)
    }

    /// The offset below which all is at least this old.
    pub fn older_than(&self, age: Duration) -> Offset {
        let old = self.points.iter().filter(|(_, least)| *least >= age);
        old.map(|(offset, _)| *offset).max().unwrap_or_default()
    }

    async fn last(client: &Client) -> Result<Self, Error> {
        let (mut reader, mut last) = (client.read_stream(AGES, Some(Offset(0))), None);
        loop {
            match reader.next().await {
                Ok(Some(entry)) => last = Some(entry.payload),
                // A new reader, for a new tail: the entry at the mark may be above the old one.
                Err(LogError::Trimmed { below, .. }) => {
                    reader = client.read_stream(AGES, Some(below))
                }
                // Damage, or a hole that cannot be filled, must not stop forgetting for good.
                Ok(None) | Err(LogError::Corrupt(_) | LogError::Full) => break,
                Err(error) => return Err(error.into()),
            }
        }
        last.map_or_else(|| Ok(Self::default()), |entry| encoding::decode(&entry))
    }

    async fn store(&self, client: &Client) -> Result<(), Error> {
        let offset = client.multiappend(&[AGES], encoding::encode(self)?).await?;
        if !client.is_history_held().await? {
            client.trim_stream_unchecked(AGES, offset).await?;
        }
        Ok(())
    }

    /// Moves on to a later moment. If that is in another epoch, all of its age has passed since.
    fn advance(&mut self, (epoch, epoch_age): (EpochId, Duration), end: Offset) {
        let counted = if epoch == self.epoch { self.epoch_age } else { Duration::ZERO };
        let passed = epoch_age.saturating_sub(counted);
        (self.epoch, self.epoch_age) = (epoch, epoch_age.max(counted));

        let aged = self.points.iter().map(|(offset, age)| (*offset, age.saturating_add(passed)));
        let newest = self.points.last().map_or(end, |(offset, _)| end.max(*offset));
        let mut points: Vec<(Offset, Duration)> = Vec::new();
        for (offset, age) in aged.chain([(newest, Duration::ZERO)]) {
            if let [.., (_, older), _] = points[..]
                && older.saturating_sub(age) <= age / PRECISION
            {
                points.pop();
            }
            points.push((offset, age));
        }
        self.points = points;
    }
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::Epoch;

    use super::*;

    fn moment(epoch: u64, seconds: u64) -> (EpochId, Duration) {
        (EpochId { epoch: Epoch(epoch), ..EpochId::default() }, Duration::from_secs(seconds))
    }

    #[test]
    fn a_new_epoch_adds_its_age_and_no_more() {
        let mut ages = Ages::default();
        ages.advance(moment(1, 1000), Offset(10));
        ages.advance(moment(1, 1007), Offset(20));
        ages.advance(moment(3, 5), Offset(30));
        let older_than = |seconds| ages.older_than(Duration::from_secs(seconds)).0;
        assert_eq!([0, 1, 5, 6, 12, 13].map(older_than), [30, 20, 20, 10, 10, 0]);
    }

    #[test]
    fn ages_are_never_too_high_and_a_little_too_low_in_few_points() {
        // An offset is the second in which it was written.
        let (mut ages, end) = (Ages::default(), 20_000);
        (1..=end).for_each(|second| ages.advance(moment(1, second), Offset(second)));
        assert!(ages.points.len() < 256, "{}", ages.points.len());
        for span in 0..end / 2 {
            let kept = end - ages.older_than(Duration::from_secs(span)).0;
            assert!((span..=span + span / u64::from(PRECISION)).contains(&kept), "{span}: {kept}");
        }
    }
}
