//! Chain replication, driven by the caller.
//!
//! A unit is given only what the unit before it has taken, so the head settles every race. A unit
//! that loses what it took has crashed, and is in doubt until its chain has restored it. Only what
//! every unit holds durably is final.
//!
//! This file has the writer's side, `read` the reader's, and `fill` the settling of holes.

mod fill;
mod read;

use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use rangemap::RangeSet;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use crate::transport::{CallError, Peer, UnitClient, answer};
use crate::wire::{Layout, Offset, Share, Stamp, Write, WriteMode};

/// The units that serve some offsets, head first. It is never empty.
#[derive(Clone)]
pub struct ChainClient {
    pub(crate) units: Vec<UnitClient>,
    pub(crate) filler: Filler,
    pub(crate) layout: Arc<Layout>,
    /// Its extent in the layout, and its place there.
    pub(crate) place: (usize, usize),
    /// Ranges in which every unit before the last has said that it has no gap, in this epoch.
    pub(crate) held_upstream: Arc<Mutex<RangeSet<Offset>>>,
}

/// Who settles the holes that a chain's user meets.
#[derive(Clone)]
pub(crate) enum Filler {
    Caller,
    /// For a user that may not write. It is reached through the epoch's sequencer.
    Controller(Option<Peer>),
}

/// What came of proposing a part.
#[derive(Debug)]
pub enum Landing {
    /// Every unit holds it durably.
    Held,
    /// The head did not take it now, since one of its offsets is junk or trimmed.
    Declined,
    /// The head gave no answer but this.
    Unanswered(CallError),
    /// The head took it, and a later unit holds something else. A fill tells what is final.
    Contested,
    /// The head took it, and then a call failed.
    Interrupted(CallError),
}

impl ChainClient {
    /// Every unit, head first.
    pub fn units(&self) -> &[UnitClient] {
        &self.units
    }

    /// Its offsets.
    pub fn share(&self) -> Share<'_> {
        self.layout.share(self.place.0, self.place.1)
    }

    /// The unit that settles races.
    pub fn head(&self) -> &UnitClient {
        &self.units[0]
    }

    /// The unit that readers take entries from.
    pub fn last(&self) -> &UnitClient {
        &self.units[self.units.len() - 1]
    }

    /// Writes a part to each unit as soon as the one before has taken it, so that their drives
    /// work at the same time. `head_took` is called when the first has.
    pub async fn append(&self, part: &Write, mut head_took: impl FnMut()) -> Landing {
        let (own, mut writing) = (part.batch.stamp(), SmallVec::<[_; 2]>::new());
        let judge = |held: Result<Option<Stamp>, CallError>| match held {
            Ok(stamp) => (stamp != own).then_some(Landing::Contested),
            Err(error) => Some(Landing::Interrupted(error)),
        };
        for (place, unit) in self.units.iter().enumerate() {
            let mode = if place == 0 { WriteMode::Propose } else { WriteMode::Relay };
            let (taken, is_taken) = (unit.id != self.last().id).then(oneshot::channel).unzip();
            let held = unit.begin_write(Write { mode, ..part.clone() }, taken);
            if let Some(is_taken) = is_taken
                && answer(is_taken).await.is_ok()
            {
                writing.push(held);
            } else {
                match (judge(held.await), place) {
                    (None, _) => {}
                    (Some(Landing::Interrupted(error)), 0) => return Landing::Unanswered(error),
                    (Some(_), 0) => return Landing::Declined,
                    (Some(landing), _) => return landing,
                }
            }
            if place == 0 {
                head_took();
            }
        }
        for held in writing {
            if let Some(landing) = judge(held.await) {
                return landing;
            }
        }
        Landing::Held
    }

    /// Hears from every unit that the epoch stands. No later one can start until one is sealed.
    pub async fn confirm(&self) -> Result<(), CallError> {
        try_join_all(self.units.iter().map(UnitClient::confirm)).await.map(drop)
    }
}
