//! Deliberate bugs, made from outside: by changing what a server is asked and what it answers.

use milonga_protocol::wire::{Class, Reply, Request, SpaceOp, UnitOp, object_streams};

use crate::cluster::{Tampering, YEAR};

/// A way to break every server of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Bug {
    /// Every append is of the class that adds.
    ClassesIgnored,
    /// Sequencers are told that no checkpoint needs any room.
    NeedUntold,
    /// Sequencers say that a backup holds history, whatever that costs and after it has ended.
    HoldUnbreakable,
    /// Sequencers date an epoch's age by a wall clock that is a year ahead.
    AgeByWallClock,
    /// A trim of a stream drops a few entries too many.
    TrimOvershoots,
}

impl Tampering for Bug {
    fn request(&self, request: &mut Request) {
        match (self, request) {
            (Self::ClassesIgnored, Request::Tokens { load, .. }) => load.class = Class::Adds,
            (Self::NeedUntold, Request::Space(SpaceOp::Need(need))) => need.bytes = 0,
            (
                Self::TrimOvershoots,
                Request::Unit { op: UnitOp::Trim { stream: Some(stream), below }, .. },
            ) if !object_streams::contains(*stream) => below.0 += 16,
            _ => {}
        }
    }

    fn reply(&self, reply: &mut Reply) {
        match (self, reply) {
            (Self::HoldUnbreakable, Reply::Space(answer)) => answer.0.is_held = true,
            (Self::AgeByWallClock, Reply::EpochAge(age)) => *age += YEAR,
            _ => {}
        }
    }
}
