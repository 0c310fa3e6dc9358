//! An import's updates, and the records that they stage.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::lease::LeaseId;
use crate::namespace::attachment::Password;
use crate::namespace::node::StatPersisted;

/// The bytes of one node's path, ACL and data.
pub(super) const MAX_NODE: usize = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::namespace) enum Step {
    /// Opens the importer's session, and ends that of any earlier import.
    Begin { top: String, overwrite: bool, password: Password, timeout: Duration },
    /// The next bytes of the import's [`Record`]s.
    Stage(LeaseId, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Puts all that is staged in place, in a change above this zxid, and ends the session.
    Commit(LeaseId, i64),
}

/// These are staged in postcard, one after another. The sessions come first.
#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    Session(LeaseId, Option<Password>, Duration),
    /// The view counts its children, whatever the head says.
    Node {
        path: &'a str,
        head: StatPersisted,
        #[serde(with = "serde_bytes")]
        acl: &'a [u8],
        #[serde(borrow, with = "serde_bytes")]
        data: Option<&'a [u8]>,
    },
}

impl Record<'_> {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        postcard::to_io(self, out).expect("a vector takes every write");
    }
}
