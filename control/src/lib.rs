//! Layout stores, failure detection, reconfiguration, repair and backup.
//!
//! This crate is internal. It keeps these invariants, and none of them depends on a clock:
//!
//! - An epoch has one layout: the one in its write-once slot.
//! - A layout follows only once a unit of every chain is sealed, and a unit stays in it only if
//!   its seal was counted in `base`.
//! - An evicted unit serves again only after dropping what its chain does not hold, and a joining
//!   unit only once its copy is whole.
//! - A unit that has restarted may be an older copy of its drive. It is evicted if that shows, and
//!   is otherwise given what its chains hold.
//!
//! `reconfigure` asserts what it can of these before every proposal.

mod backup;
mod bulk;
mod cluster_file;
mod controller;
mod error;
#[cfg(test)]
mod fixtures;
mod locate;
mod operate;
mod plan;
mod reconfigure;
mod repair;
mod status;
mod store;
mod survey;

pub use backup::{
    Archive, BackupContents, BackupError, BackupSet, Destination, Manifest, RestoreProgress,
    Restored, backup,
};
pub use cluster_file::{
    ClusterFile, ClusterFileError, ClusterLocation, Layouts, LocationError, NodeSpec, NotHere,
    SequencerSpec, local_ip,
};
pub use controller::Controller;
pub use error::{ControlError, Offsets};
pub use operate::{Acceptance, Operator, Recovery, Risk, Selection, init, scrub};
pub use repair::scrub::ScrubReport;
pub use status::{
    ChainStatus, ClusterStatus, DriveStatus, ExtentStatus, MemberRole, MemberStatus, SpaceStatus,
    State, StatusError, StoreVerdict,
};
pub use store::{DirectoryStore, EtcdEndpoint, EtcdStore, LayoutStore, StoreError, Tails};
