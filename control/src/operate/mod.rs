//! What an operator does to a cluster.
//!
//! A command changes the layout as a controller would, and races them for the slot in the same
//! way. It evicts nobody: that takes the controllers' word.

mod init;

pub use self::init::init;
