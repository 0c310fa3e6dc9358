//! What a run and its generators say to each other: a line of JSON for each message.
//!
//! ```text
//! Assignment, the job ─►
//!                        ◄─ Offer       (only if the generators call each other)
//! Offers ─►              ◄─ Ready
//! WarmUp ─►              ◄─ Warm
//! Measure ─►             ◄─ Drained
//! Finish ─►              ◄─ Done
//! ```

use milonga_local::Endpoint;
use serde::{Deserialize, Serialize};

use super::LoadSlice;
use crate::Timing;
use crate::load::CallStats;

/// A generator is a copy of the binary that drives it, so only this exact version is spoken.
pub(super) const VERSION: &str = concat!("2/", env!("CARGO_PKG_VERSION"));

#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub(super) version: String,
    pub(super) job: String,
    pub(super) endpoint: Endpoint,
    pub(super) timing: Timing,
    pub(super) slice: LoadSlice,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ToGenerator {
    /// Every generator's offer, in order.
    Offers(Vec<String>),
    WarmUp,
    Measure,
    /// All have drained, so what follows costs the run nothing.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromGenerator {
    Offer(Vec<String>),
    Ready,
    Warm,
    Drained,
    /// With the JSON of the job's output.
    Done(Box<CallStats>, String),
    /// It has tidied up after the end of its input.
    Stopped,
    Failed(String),
}

pub(super) fn line(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("a message is plain data") + "\n"
}
