//! The names of machines, and the drives in them.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::Duration;

use milonga_protocol::wire::Address;

use crate::SimDrive;

pub(super) const PORT: u16 = 7400;

/// Something that can fail, or be cut off, by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Machine {
    /// A storage node.
    Node(usize),
    /// A sequencer and its controller.
    Sequencer(usize),
    /// A client.
    Client(usize),
    /// The layout store.
    Store,
    /// Where commands and audits are run.
    Operator,
}

impl Machine {
    /// Where its server listens at first.
    pub fn address(self) -> Address {
        self.address_after(0)
    }

    /// Where it listens once every server has been given a new address this many times.
    pub(super) fn address_after(self, renumberings: u16) -> Address {
        format!("{self}:{}", PORT + renumberings).parse().expect("a machine's name is a host name")
    }

    /// The machine of a server.
    pub fn at(address: &Address) -> Self {
        match address.host().split_once('-').map(|(kind, number)| (kind, number.parse())) {
            Some(("node", Ok(number))) => Self::Node(number),
            Some(("sequencer", Ok(number))) => Self::Sequencer(number),
            Some(("client", Ok(number))) => Self::Client(number),
            _ => panic!("no simulated server is at {address}"),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(number) => write!(f, "node-{number}"),
            Self::Sequencer(number) => write!(f, "sequencer-{number}"),
            Self::Client(number) => write!(f, "client-{number}"),
            Self::Store => f.write_str("store"),
            Self::Operator => f.write_str("operator"),
        }
    }
}

/// A place for a drive in a node.
pub struct DriveBay {
    /// What the node calls it.
    pub path: String,
    /// The node finds a change of drive when it next starts.
    pub drive: RefCell<SimDrive>,
    /// Added to every I/O.
    pub lag: Cell<Duration>,
}

impl DriveBay {
    /// The drive that is in it now.
    pub fn drive(&self) -> SimDrive {
        self.drive.borrow().clone()
    }
}
