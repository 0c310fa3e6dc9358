//! All that playback keeps besides the view. It is in every checkpoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::versions::Versions;
use crate::ids::{Origin, Position};
use crate::record::{Anchor, CheckpointStep, History, WriterOrder};

/// A function of the applied records alone, so every view has the same one at the same point.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PlaybackState {
    pub(crate) versions: Versions,
    /// Each ordered writer's last update that was applied.
    writers: BTreeMap<u64, (u64, Position)>,
    /// The highest [`Object::VERSION`](crate::Object::VERSION) that has shaped the view.
    pub(crate) version: u32,
    /// The highest that a write has [stated](crate::Handle::with_version) for its values.
    #[serde(default)]
    pub(crate) values_version: u32,
    /// Where the last commit that wrote the object is. A checkpoint of format 1 does not say.
    #[serde(default)]
    pub(crate) last_write: Option<Position>,
    pub(crate) deleted: bool,
    pub(crate) history: History,
    /// The last checkpoint.
    pub(crate) anchor: Option<Anchor>,
    pub(crate) turn: CheckpointTurn,
    /// The next horizon, with the clock of the claim that stands there.
    pub(crate) candidate: (Position, u64),
}

/// The last time that a checkpoint was claimed or completed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct CheckpointTurn {
    pub(crate) position: Position,
    pub(crate) played: u64,
    pub(crate) clock: u64,
    /// Who is writing one.
    pub(crate) holder: Option<Origin>,
    /// How many claims in a row have displaced one that was unfinished.
    pub(crate) takeovers: u32,
}

impl PlaybackState {
    /// Whether the update is its writer's next.
    pub(crate) fn is_next(&self, order: WriterOrder) -> bool {
        let follows = |(last, _): &(u64, _)| last.checked_add(1) == Some(order.number);
        order.starts_run || self.writers.get(&order.writer).is_some_and(follows)
    }

    pub(crate) fn count(&mut self, order: WriterOrder, position: Position) {
        self.writers.insert(order.writer, (order.number, position));
    }

    /// How many things a horizon could drop.
    pub(crate) fn prunable(&self) -> usize {
        self.versions.len() + self.writers.len()
    }

    /// Applies a step, and says whether it won its race.
    pub(crate) fn apply(&mut self, step: CheckpointStep, turn: CheckpointTurn) -> bool {
        match step {
            CheckpointStep::Claim { after, clock, horizon } => {
                // The horizon holds even if the claim fails: commits behind it have been validated.
                self.writers.retain(|_, (_, at)| *at >= horizon);
                self.versions.raise_floor(horizon);
                if horizon >= self.candidate.0 {
                    self.candidate = (turn.position, clock);
                }
                if after != self.turn.position {
                    return false;
                }
                let takeovers =
                    self.turn.holder.map_or(0, |_| self.turn.takeovers.saturating_add(1));
                self.turn = CheckpointTurn { clock, takeovers, ..turn };
            }
            CheckpointStep::Anchor(anchor) => {
                if anchor.claim != self.turn.position {
                    return false;
                }
                self.version = self.version.max(anchor.version);
                self.turn = CheckpointTurn { clock: anchor.clock, holder: None, ..turn };
                self.anchor = Some(anchor);
            }
            CheckpointStep::Keep(history) => self.history = history,
        }
        true
    }
}
