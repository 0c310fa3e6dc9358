//! What a shard knows of its streams besides their entries.
//!
//! | Part | Job |
//! |---|---|
//! | `tally`, with `totals` | How much each stream holds. |
//! | `measure` | How much one holds in a range. |
//! | `names` | What they are called. |
//! | `sweep` | Which can be forgotten, at the limit on streams. |

mod measure;
mod names;
mod sweep;
mod tally;
mod totals;

pub(super) use self::measure::measure;
pub(super) use self::names::{Names, stored_names};
pub(super) use self::sweep::Sweeper;
pub(super) use self::tally::Tally;
