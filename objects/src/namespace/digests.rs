//! The authenticated identities of each attachment, held once for all the ACLs that say `auth`.
//!
//! Spelt out in each node, they would let a create of 50 bytes store 16 KiB. An attachment's list
//! only grows, so a node needs no more than the length that it had when the ACL was set.

use serde::{Deserialize, Serialize};

use super::acl::{Acl, Identity, listed};
use super::attachment::Attachment;
use crate::tree::Tree;
use crate::value::Key;

/// Whom `auth` means in a node's ACL: the first bytes of an attachment's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Creator {
    pub(super) attachment: Attachment,
    length: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Digests {
    /// Each attachment's identities, written `scheme:id`, in postcard, one after another.
    lists: Tree,
    /// How many nodes refer to each list, and one more while its attachment stands.
    references: Tree,
}

fn key(Attachment(session, number): Attachment) -> Key {
    Key::from([session.0, number].map(u64::to_be_bytes).as_flattened())
}

impl Digests {
    pub(super) fn is_empty(&self) -> bool {
        self.lists.len() == 0
    }

    /// Adds to the list of an attachment that stands.
    pub(super) fn extend(&mut self, attachment: Attachment, ids: &[String]) {
        let key = key(attachment);
        let mut list = self.lists.get(&key).unwrap_or_default().to_vec();
        for id in ids {
            postcard::to_io(id, &mut list).expect("a vector takes every write");
        }
        if self.lists.insert(key.as_ref(), &list) {
            self.references.insert(key.as_ref(), &1_u64.to_le_bytes());
        }
    }

    /// All that an attachment has so far, if it has a list.
    pub(super) fn creator(&self, attachment: Attachment) -> Option<Creator> {
        Some(Creator { attachment, length: self.lists.get(&key(attachment))?.len() })
    }

    fn list(&self, Creator { attachment, length }: Creator) -> &[u8] {
        &self.lists.get(&key(attachment)).expect("a list outlasts its references")[..length]
    }

    /// A node's ACL, from what the node holds.
    pub(super) fn acl<'a>(&'a self, packed: &'a [u8], creator: Option<Creator>) -> Acl<'a> {
        Acl { packed, creator: creator.map_or(&[], |creator| self.list(creator)) }
    }

    pub(super) fn identities(&self, creator: Creator) -> impl Iterator<Item = Identity> {
        listed(self.list(creator)).map(|(scheme, id)| Identity::new(scheme, id))
    }

    /// Counts a node that has come to refer to an attachment's list.
    pub(super) fn retain(&mut self, attachment: Attachment) {
        self.count(attachment, 1);
    }

    /// Counts off a node, or the attachment itself. The list goes with the last.
    pub(super) fn release(&mut self, attachment: Attachment) {
        self.count(attachment, -1);
    }

    fn count(&mut self, attachment: Attachment, change: i64) {
        let key = key(attachment);
        let Some(count) = self.references.get(&key).and_then(<[u8]>::first_chunk) else { return };
        match u64::from_le_bytes(*count).saturating_add_signed(change) {
            0 => {
                self.references.remove(key.as_ref());
                self.lists.remove(key.as_ref());
            }
            count => _ = self.references.insert(key.as_ref(), &count.to_le_bytes()),
        }
    }
}
