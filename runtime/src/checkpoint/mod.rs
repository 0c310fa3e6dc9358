//! Checkpoints, and forgetting what they cover.
//!
//! A checkpoint is a claim, chunks on a stream of their own, and then an anchor that lists them.
//! Without its anchor it does not exist, and the anchor counts only if no later claim has taken the
//! turn. So any number of hosts can race, and whoever has the turn can trim what others left
//! unfinished.

mod ages;
mod anchor;
mod chunks;
mod due;
mod forget;
mod pace;
mod renew;
mod reservation;
mod restore;
mod schedule;
mod write;

pub use self::ages::Ages;
pub(crate) use self::anchor::last_anchor;
pub(crate) use self::forget::forget;
pub(crate) use self::restore::{restore, restore_unchanged};
pub(crate) use self::schedule::{keep, now};
