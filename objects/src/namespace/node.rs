//! One node, and its bytes.

use serde::{Deserialize, Serialize};

use super::acl::{Acl, Identity, Rights};
use super::digests::{Creator, Digests};
use super::error::Refusal;
use super::op::{Image, Lifetime};
use crate::lease::LeaseId;

/// What ZooKeeper tells of a node. A zxid numbers a change, and times are milliseconds since 1970
/// on the writer's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stat {
    /// The change that created it.
    pub czxid: i64,
    /// The last that set its data.
    pub mzxid: i64,
    /// The last that created or deleted a child.
    pub pzxid: i64,
    /// When it was created.
    pub ctime: i64,
    /// When its data was last set.
    pub mtime: i64,
    /// How often its data was set.
    pub version: i32,
    /// How often a child was created or deleted.
    pub cversion: i32,
    /// How often its ACL was set.
    pub aversion: i32,
    /// The session that it ends with, if it is ephemeral.
    pub owner: Option<LeaseId>,
    /// The bytes of its data.
    pub data_length: u32,
    /// How many children it has.
    pub children: u32,
}

/// All of a node but its ACL and data. Later zxids and times are distances from the first, since
/// small numbers take few bytes, and so a new node's takes about twenty.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct StatPersisted {
    pub(super) czxid: i64,
    pub(super) to_mzxid: i64,
    pub(super) to_pzxid: i64,
    pub(super) ctime: i64,
    pub(super) to_mtime: i64,
    pub(super) version: i32,
    pub(super) aversion: i32,
    /// How many children were ever created, which is the next sequential suffix.
    pub(super) creates: u64,
    pub(super) children: u32,
    pub(super) lifetime: Lifetime,
    pub(super) owner: Option<LeaseId>,
    /// Few nodes have one, so it is stored as a [`Tag`].
    #[serde(skip)]
    pub(super) creator: Option<Creator>,
}

impl StatPersisted {
    fn mtime(&self) -> i64 {
        self.ctime.wrapping_add(self.to_mtime)
    }

    /// The time from which a sweep deletes the node, unless it changes first.
    pub(super) fn due(&self) -> Option<u64> {
        match self.lifetime {
            _ if self.children > 0 => None,
            Lifetime::Container => (self.creates > 0).then_some(0),
            Lifetime::Ttl { millis } => Some(millis.saturating_add_signed(self.mtime())),
            Lifetime::Persistent | Lifetime::Ephemeral => None,
        }
    }
}

/// Longer data is kept apart, so that a child's creation does not copy its parent's.
pub(super) const MAX_INLINE: usize = 1024;

/// What follows a stored node's ACL: its creator if it has one, and then where its data is.
#[derive(Serialize, Deserialize)]
enum Tag {
    Null,
    Inline,
    Apart,
    /// From format 2.
    Creator(Creator),
}

/// A node, as it lies in a view.
#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub(super) head: StatPersisted,
    /// Who may do what to it.
    pub acl: Acl<'a>,
    /// Its data. ZooKeeper tells none from empty.
    pub data: Option<&'a [u8]>,
}

impl<'a> Node<'a> {
    /// The head, the ACL and the tags, in postcard; and then the data, if it is inline.
    pub(super) fn encode(&self) -> Vec<u8> {
        let (place, data) = match self.data {
            None => (Tag::Null, &[][..]),
            Some(data) if data.len() > MAX_INLINE => (Tag::Apart, &[][..]),
            Some(data) => (Tag::Inline, data),
        };
        let mut bytes = Vec::with_capacity(64 + self.acl.packed.len() + data.len());
        let front = (&self.head, serde_bytes::Bytes::new(self.acl.packed));
        postcard::to_io(&front, &mut bytes).expect("a vector takes every write");
        for tag in self.head.creator.map(Tag::Creator).into_iter().chain([place]) {
            postcard::to_io(&tag, &mut bytes).expect("a vector takes every write");
        }
        bytes.extend_from_slice(data);
        bytes
    }

    pub(super) fn decode(
        bytes: &'a [u8],
        digests: &'a Digests,
        apart: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Self {
        const SOUND: &str = "a view holds only what `encode` made";
        let ((mut head, packed), mut rest): ((StatPersisted, _), _) =
            postcard::take_from_bytes(bytes).expect(SOUND);
        let data = loop {
            let tag;
            (tag, rest) = postcard::take_from_bytes(rest).expect(SOUND);
            match tag {
                Tag::Null => break None,
                Tag::Inline => break Some(rest),
                Tag::Apart => break apart(),
                Tag::Creator(creator) => head.creator = Some(creator),
            }
        };
        Self { head, acl: digests.acl(packed, head.creator), data }
    }

    /// The node, if the caller has any of these rights to it.
    pub fn open_to(self, caller: &[Identity], wanted: Rights) -> Result<Self, Refusal> {
        if self.acl.permits(caller, wanted) { Ok(self) } else { Err(Refusal::NoAuth) }
    }

    /// Its numbers.
    pub fn stat(&self) -> Stat {
        let StatPersisted { czxid, ctime, version, aversion, creates, children, owner, .. } =
            self.head;
        Stat {
            czxid,
            mzxid: czxid + self.head.to_mzxid,
            pzxid: czxid + self.head.to_pzxid,
            ctime,
            mtime: self.head.mtime(),
            version,
            // Each child that is gone was both created and deleted.
            cversion: creates.wrapping_mul(2).wrapping_sub(children.into()) as i32,
            aversion,
            owner,
            data_length: self.data.map_or(0, <[u8]>::len) as u32,
            children,
        }
    }

    /// When it is deleted unasked.
    pub fn lifetime(&self) -> Lifetime {
        self.head.lifetime
    }

    /// How many children were ever created, which is the next sequential suffix.
    pub fn creates(&self) -> u64 {
        self.head.creates
    }

    /// A copy of it, for [`Op::Adopt`](super::Op::Adopt) or [`Op::Restore`](super::Op::Restore).
    pub fn image(&self) -> Image {
        let StatPersisted { ctime, version, aversion, creates, lifetime, .. } = self.head;
        let (data, acl, mtime) = (self.data.map(Vec::from), self.acl.grants(), self.head.mtime());
        Image { data, acl, ctime, mtime, version, aversion, creates, lifetime }
    }
}
