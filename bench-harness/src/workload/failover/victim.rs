//! Who fails and how, and what a layout says of it.

use std::fmt;

use milonga_protocol::wire::{Address, Chain, Layout, Offset};
use serde::Serialize;

use crate::PrivateNetwork;

/// The server that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Victim {
    /// The active sequencer
    Sequencer,
    /// The first node of a chain
    Head,
    /// The last node of a chain
    Tail,
}

/// How it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ServerFault {
    /// SIGKILL, which closes its connections at once.
    Kill,
    /// SIGSTOP, which only a timeout can notice.
    Pause,
    /// Every packet to or from its port is dropped. Connections that it opens itself still work.
    Partition(#[serde(skip)] PrivateNetwork),
}

impl fmt::Display for Victim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sequencer => "sequencer",
            Self::Head => "head node",
            Self::Tail => "tail node",
        })
    }
}

impl fmt::Display for ServerFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kill => "kill -9",
            Self::Pause => "SIGSTOP",
            Self::Partition(_) => "partition",
        })
    }
}

impl Victim {
    /// The server that has this role in a layout that is being served.
    pub(super) fn find(self, layout: &Layout) -> Option<Address> {
        let units = &layout.extents.last()?.chains.first()?.units;
        let node = |unit: Option<&_>| Some(layout.member(*unit?)?.node.clone());
        match self {
            Self::Sequencer => Some(layout.sequencer.as_ref()?.address.clone()),
            Self::Head => node(units.first()),
            Self::Tail => node(units.last()),
        }
    }
}

fn serves(layout: &Layout, chain: &Chain, server: &Address) -> bool {
    chain.units.iter().filter_map(|unit| layout.member(*unit)).any(|unit| unit.node == *server)
}

/// Whether `server` has a copy of `offset`.
pub(super) fn holds(layout: &Layout, server: &Address, offset: Offset) -> bool {
    layout.share_of(offset).is_some_and(|share| serves(layout, share.chain, server))
}

/// Whether appends no longer need `server`.
pub(super) fn does_without(layout: &Layout, server: &Address) -> bool {
    layout.sequencer.as_ref().is_some_and(|sequencer| sequencer.address != *server)
        && !layout.shares().any(|share| serves(layout, share.chain, server))
}

/// Whether every range has all its copies.
pub(super) fn is_whole(layout: &Layout) -> bool {
    layout.halt.is_none() && layout.shares().all(|share| share.chain.units.len() >= layout.copies)
}
