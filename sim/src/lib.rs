//! Milonga's real code under seeded faults.
//!
//! This crate is for tests, and is not published. Whatever it does follows from a seed, so a
//! failure replays exactly.

mod drive;
mod media;

pub use drive::{Counters, InFlight, SimDrive};
