//! Chain replication, driven by the caller.
//!
//! A unit is given only what the unit before it holds durably. So the head settles every race,
//! and whatever the last unit holds, all hold.

use std::ops::Range;
use std::time::Duration;

use crate::wire::{Entry, Offset, Refusal, Request, Share, Stamp, Wait, WriteMode};
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};

use crate::transport::{CallError, Failure, Found, Peer, UnitClient};

/// Holes that are filled at once.
const FILLS_IN_FLIGHT: usize = 512;
/// How long a fill request has to be met before the call fails, and its caller asks again.
const PLEA_WAIT: Duration = Duration::from_millis(500);

/// The units that serve some offsets, head first. It is never empty.
#[derive(Clone)]
pub struct ChainClient {
    pub(crate) units: Vec<UnitClient>,
    pub(crate) filler: Filler,
}

/// Who settles the holes that a chain's user meets.
#[derive(Clone)]
pub(crate) enum Filler {
    Caller,
    /// For a user that may not write. It is reached through the epoch's sequencer.
    Controller(Option<Peer>),
}

impl ChainClient {
    /// Every unit, head first.
    pub fn units(&self) -> &[UnitClient] {
        &self.units
    }

    /// The unit that settles races.
    pub fn head(&self) -> &UnitClient {
        &self.units[0]
    }

    /// The unit that holds only complete entries.
    pub fn last(&self) -> &UnitClient {
        &self.units[self.units.len() - 1]
    }

    /// Copies the head's entry down the chain. Returns the stamp that the offset settled with,
    /// which is the entry's unless the head's copy was damaged, or none if it is trimmed.
    pub async fn relay(&self, offset: Offset, entry: &Entry) -> Result<Option<Stamp>, CallError> {
        for unit in &self.units[1..] {
            match unit.write(offset, WriteMode::Relay, entry).await? {
                Some(stamp) if stamp == entry.stamp => {}
                Some(_) => return Ok(self.fill(offset).await?.map(|entry| entry.stamp)),
                None => return Ok(None),
            }
        }
        Ok(Some(entry.stamp))
    }

    /// Reads from the last unit. If its copy is damaged, reads another and repairs it.
    ///
    /// An evicted unit does not know that it is, and lacks what was appended since. So its
    /// "unwritten" counts only with the whole chain's word that the epoch stands.
    pub async fn read(&self, offset: Offset, wait: Wait) -> Result<Found, CallError> {
        match self.last().read(offset, wait).await {
            Ok(Found::Unwritten) => Box::pin(self.confirm()).await.map(|()| Found::Unwritten),
            Err(error) if error.is(&Refusal::Corrupt) => {
                // Boxed, so that the rare paths do not enlarge every read's future.
                Ok(Box::pin(self.repair(offset)).await?.map_or(Found::Trimmed, Found::Entry))
            }
            result => result,
        }
    }

    /// Settles an offset for good: completes the head's entry, or writes junk if it has none.
    /// Returns what the offset holds, or none if it is trimmed.
    pub async fn fill(&self, offset: Offset) -> Result<Option<Entry>, CallError> {
        Box::pin(self.settle(offset, WriteMode::Complete)).await
    }

    /// Like [`ChainClient::fill`], and also replaces every damaged copy.
    pub async fn repair(&self, offset: Offset) -> Result<Option<Entry>, CallError> {
        let entry = self.settle(offset, WriteMode::Repair).await?;
        if entry.is_none() {
            // A trim that stopped halfway has left nothing to repair from, so it is finished.
            for [earlier, later] in self.units.array_windows() {
                match later.take_marks(earlier).await {
                    // The scrub has the rights that this caller lacks.
                    Err(error) if error.is(&Refusal::Forbidden) => break,
                    result => result?,
                }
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
        try_join_all(self.units.iter().map(UnitClient::confirm)).await.map(drop)
    }

    /// The first unit whose copy is not damaged acts as the head: an entry that it lacks was
    /// never acknowledged, and its write-once rule settles a race with a slow writer.
    async fn settle(&self, offset: Offset, mode: WriteMode) -> Result<Option<Entry>, CallError> {
        if let Filler::Controller(sequencer) = &self.filler {
            return self.request_fill(sequencer.as_ref(), offset).await;
        }
        let mut head = 0;
        let entry = loop {
            match claim(&self.units[head], offset).await {
                Err(error) if error.is(&Refusal::Corrupt) && head + 1 < self.units.len() => {
                    head += 1
                }
                result => break result?,
            }
        };
        let Some(entry) = entry else { return Ok(None) };
        let later = self.units[head + 1..].iter().map(|unit| (unit, mode));
        for (unit, mode) in
            later.chain(self.units[..head].iter().map(|unit| (unit, WriteMode::Repair)))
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

    /// Has a controller settle an offset, and believes only the last unit, as any reader does.
    async fn request_fill(
        &self,
        sequencer: Option<&Peer>,
        offset: Offset,
    ) -> Result<Option<Entry>, CallError> {
        if let Some(sequencer) = sequencer {
            sequencer.call(Request::RequestFill(offset)).await?;
        }
        match self.last().read(offset, PLEA_WAIT.into()).await {
            Ok(Found::Entry(entry)) => return Ok(Some(entry)),
            Ok(Found::Trimmed) => return Ok(None),
            Ok(Found::Unwritten) => {}
            Err(error) if error.is(&Refusal::Corrupt) => {
                let copies = join_all(self.units.iter().map(|unit| unit.verify(offset))).await;
                if copies.iter().all(|copy| copy.as_ref().is_err_and(|it| it.is(&Refusal::Corrupt)))
                {
                    return Err(error);
                }
            }
            Err(error) => return Err(error),
        }
        Err(self.last().peer.error(Failure::Unsettled(offset)))
    }
}

/// What `unit` holds once it has been offered junk.
async fn claim(unit: &UnitClient, offset: Offset) -> Result<Option<Entry>, CallError> {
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
