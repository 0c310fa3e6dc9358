//! Milonga's real code under seeded faults.
//!
//! This crate is for tests, and is not published. Whatever it does follows from a seed, so a
//! failure replays exactly.

pub mod clock;
pub mod cluster;
pub mod constraints;
mod drive;
pub mod leases;
mod media;
pub mod objects;
mod rig;
pub mod space;
mod spread;

pub use drive::{Counters, InFlight, SimDrive};
pub use rig::{Rig, RigConfig};
