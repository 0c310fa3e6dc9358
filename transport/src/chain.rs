//! Chain replication, driven by the caller.
//!
//! A unit is given only what the unit before it holds durably. So the head settles every race,
//! and whatever the last unit holds, all hold.

use std::ops::Range;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use milonga_wire::{Entry, Offset, Refusal, Share, Stamp, UnitOp, Wait, WriteMode};

use crate::{CallError, Failure, Found, Unit};

/// Holes that are filled at once.
const FILLS_IN_FLIGHT: usize = 512;

/// The units that serve some offsets, head first. It is never empty.
#[derive(Clone)]
pub struct Chain(pub(crate) Vec<Unit>);

impl Chain {
    /// Every unit, head first.
    pub fn units(&self) -> &[Unit] {
        &self.0
    }

    /// The unit that settles races.
    pub fn head(&self) -> &Unit {
        &self.0[0]
    }

    /// The unit that holds only complete entries.
    pub fn last(&self) -> &Unit {
        &self.0[self.0.len() - 1]
    }

    /// Copies the head's entry down the chain. Returns the stamp that the offset settled with,
    /// which is the entry's unless the head's copy was damaged, or none if it is trimmed.
    pub async fn relay(&self, offset: Offset, entry: &Entry) -> Result<Option<Stamp>, CallError> {
        for unit in &self.0[1..] {
            match unit.write(offset, WriteMode::Relay, entry).await? {
                Some(stamp) if stamp == entry.stamp => {}
                Some(_) => return Ok(self.fill(offset).await?.map(|entry| entry.stamp)),
                None => return Ok(None),
            }
        }
        Ok(Some(entry.stamp))
    }

    /// Reads from the last unit. If its copy is damaged, reads another and mends it.
    ///
    /// An evicted unit does not know that it is, and lacks what was appended since. So its
    /// "unwritten" counts only with the whole chain's word that the epoch stands.
    pub async fn read(&self, offset: Offset, wait: Wait) -> Result<Found, CallError> {
        match self.last().read(offset, wait).await {
            Ok(Found::Unwritten) => Box::pin(self.confirm()).await.map(|()| Found::Unwritten),
            Err(error) if error.is(&Refusal::Corrupt) => {
                // Boxed, so that the rare paths do not enlarge every read's future.
                Ok(Box::pin(self.mend(offset)).await?.map_or(Found::Trimmed, Found::Entry))
            }
            result => result,
        }
    }

    /// Settles an offset for good: completes the head's entry, or writes junk if it has none.
    /// Returns what the offset holds, or none if it is trimmed.
    pub async fn fill(&self, offset: Offset) -> Result<Option<Entry>, CallError> {
        Box::pin(self.settle(offset, WriteMode::Complete)).await
    }

    /// Like [`Chain::fill`], and also replaces every damaged copy.
    pub async fn mend(&self, offset: Offset) -> Result<Option<Entry>, CallError> {
        let entry = self.settle(offset, WriteMode::Repair).await?;
        if entry.is_none() {
            // A trim that stopped halfway has left nothing to repair from, so it is finished.
            for [earlier, later] in self.0.array_windows() {
                later.take_marks(earlier).await?;
            }
        }
        Ok(entry)
    }

    /// Fills every offset of the chain's `share` in `range` that the last unit lacks, and says how
    /// many there were. One that is lost to damage fails the call, after the rest have been filled.
    pub async fn fill_holes(
        &self,
        share: &Share<'_>,
        range: Range<Offset>,
    ) -> Result<usize, CallError> {
        let Some(mut range) = share.clip(&range) else { return Ok(0) };
        let (mut filled, mut damage) = (0, None);
        while !range.is_empty() {
            let mut gaps = self.last().gaps(range.clone()).await?;
            gaps.offsets.retain(|offset| share.contains(*offset));
            filled += gaps.offsets.len();
            let fills = stream::iter(gaps.offsets).map(|offset| self.fill(offset));
            let mut fills = fills.buffered(FILLS_IN_FLIGHT);
            while let Some(result) = fills.next().await {
                match result {
                    Err(error) if error.is(&Refusal::Corrupt) => damage = Some(error),
                    result => drop(result?),
                }
            }
            range.start = gaps.end;
        }
        damage.map_or(Ok(filled), Err)
    }

    /// Hears from every unit that the epoch stands. No later one can start until one is sealed.
    pub async fn confirm(&self) -> Result<(), CallError> {
        try_join_all(self.0.iter().map(|unit| unit.perform(UnitOp::Confirm))).await.map(drop)
    }

    /// The first unit whose copy is not damaged acts as the head: an entry that it lacks was
    /// never acknowledged, and its write-once rule settles a race with a slow writer.
    async fn settle(&self, offset: Offset, mode: WriteMode) -> Result<Option<Entry>, CallError> {
        let mut head = 0;
        let entry = loop {
            match claim(&self.0[head], offset).await {
                Err(error) if error.is(&Refusal::Corrupt) && head + 1 < self.0.len() => head += 1,
                result => break result?,
            }
        };
        let Some(entry) = entry else { return Ok(None) };
        let later = self.0[head + 1..].iter().map(|unit| (unit, mode));
        for (unit, mode) in later.chain(self.0[..head].iter().map(|unit| (unit, WriteMode::Repair)))
        {
            match unit.write(offset, mode, &entry).await {
                Ok(Some(stamp)) if stamp == entry.stamp => {}
                Ok(Some(_)) => return Err(unit.peer.error(Failure::Unexpected)),
                Ok(None) => return Ok(None),
                // A drive with no room for a repair must not keep a good copy from being read.
                Err(error) if mode == WriteMode::Repair && error.is(&Refusal::Full) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(entry))
    }
}

/// What `unit` holds once it has been offered junk.
async fn claim(unit: &Unit, offset: Offset) -> Result<Option<Entry>, CallError> {
    let junk = Entry::junk(offset);
    match unit.write(offset, WriteMode::Propose, &junk).await? {
        None => Ok(None),
        Some(Stamp::Junk) => Ok(Some(junk)),
        Some(Stamp::Data(_)) => match unit.read(offset, Wait::NONE).await? {
            Found::Entry(entry) => Ok(Some(entry)),
            Found::Trimmed => Ok(None),
            Found::Unwritten => Err(unit.peer.error(Failure::Unexpected)),
        },
    }
}
