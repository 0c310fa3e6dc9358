//! The storage units.
