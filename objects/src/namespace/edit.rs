//! ZooKeeper's rules for changing nodes.
//!
//! Each step makes its checks in ZooKeeper's order, so that one with two faults gets the same
//! refusal, and makes them all before it changes anything.

use std::cell::RefCell;
use std::fmt::Write;
use std::sync::Arc;

use foldhash::HashSet;

use super::digests::Creator;
use super::effect::{Action, Effect, SharedAcl};
use super::node::{Node, StatPersisted};
use super::nodes::{EncodedNode, Nodes, RESERVED};
use super::{Acl, Grant, Identity, Image, Lifetime, Mode, Op, Refusal, Rights, path};
use crate::lease::LeaseId;

const TTL_MILLIS: std::ops::Range<u64> = 1..1 << 40;

/// One change to the nodes, by one caller.
pub(super) struct Edit<'a> {
    pub(super) nodes: &'a mut Nodes,
    pub(super) session: Option<LeaseId>,
    pub(super) caller: &'a [Identity],
    /// The caller's authenticated identities, if the nodes hold them all.
    pub(super) creator: Option<Creator>,
    pub(super) zxid: i64,
    pub(super) time: i64,
    pub(super) acls: &'a Acls,
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn check_version(current: i32, expected: Option<i32>) -> Result<(), Refusal> {
    require(expected.is_none_or(|expected| expected == current), Refusal::BadVersion)
}

/// It passes over −1, which a client would send to mean any version.
fn next_version(version: i32) -> i32 {
    if version == -2 { 0 } else { version.wrapping_add(1) }
}

fn could_have_parent(path: &str) -> Result<(), Refusal> {
    require(path.contains('/') && !path.contains('\0'), Refusal::BadArguments)
}

/// The ACLs that one update's effects name. Thousands of them can name one long ACL, and share it.
#[derive(Default)]
pub(super) struct Acls(RefCell<HashSet<Arc<[u8]>>>);

impl Acls {
    fn share(&self, Acl { packed, creator }: Acl<'_>) -> SharedAcl {
        let share = |part: &[u8]| {
            let mut all = self.0.borrow_mut();
            all.get(part).cloned().unwrap_or_else(|| {
                let part = Arc::from(part);
                all.insert(Arc::clone(&part));
                part
            })
        };
        let [packed, creator] = [packed, creator].map(|it| (!it.is_empty()).then(|| share(it)));
        SharedAcl { packed, creator }
    }

    pub(super) fn effect(
        &self,
        action: Action,
        path: String,
        node: &Node<'_>,
        parent: Option<&Node<'_>>,
    ) -> Effect {
        let parent_acl = parent.map_or_else(SharedAcl::default, |parent| self.share(parent.acl));
        Effect { action, path, stat: node.stat(), acl: self.share(node.acl), parent_acl }
    }
}

impl Edit<'_> {
    pub(super) fn perform(&mut self, op: Op) -> Result<Effect, Refusal> {
        match op {
            Op::Create { path, data, mode } => self.create(path, data.as_deref(), mode),
            Op::Delete { path, version } => self.delete(path, version),
            Op::SetData { path, data, version } => {
                let mut node = self.existing(&path, Rights::WRITE)?;
                let old = node.head;
                check_version(old.version, version)?;
                node.data = data.as_deref();
                node.head.version = next_version(old.version);
                node.head.to_mzxid = self.zxid - old.czxid;
                node.head.to_mtime = self.time.wrapping_sub(old.ctime);
                let (effect, node) =
                    (self.acls.effect(Action::DataSet, path, &node, None), node.into());
                self.nodes.put(&effect.path, Some(old), node);
                self.nodes.put_data(&effect.path, data.as_deref());
                Ok(effect)
            }
            Op::SetAcl { path, acl, version } => {
                require(path::is_valid(&path), Refusal::BadArguments)?;
                let (acl, creator) = self.admit(&acl)?;
                let mut node = self.existing(&path, Rights::ADMIN)?;
                let old = node.head;
                check_version(old.aversion, version)?;
                (node.acl, node.head.creator) = (self.nodes.digests.acl(&acl, creator), creator);
                node.head.aversion = next_version(old.aversion);
                let (effect, node) =
                    (self.acls.effect(Action::AclSet, path, &node, None), node.into());
                self.nodes.put(&effect.path, Some(old), node);
                Ok(effect)
            }
            Op::Check { path, version } => {
                let node = self.existing(&path, Rights::READ)?;
                check_version(node.head.version, version)?;
                Ok(self.acls.effect(Action::Checked, path, &node, None))
            }
            Op::Adopt { path, image } => self.adopt(path, &image, false),
            Op::Restore { path, image } => self.adopt(path, &image, true),
        }
    }

    /// Checks the ACL that the caller asks for, and packs it, with whom any `auth` left in it means.
    fn admit(&self, asked: &[Grant]) -> Result<(Vec<u8>, Option<Creator>), Refusal> {
        let spelt_out = Acl::admit(asked, self.caller)?;
        let creator = self.creator.filter(|_| asked.iter().any(|grant| grant.to.is_creator()));
        Ok((if creator.is_some() { Acl::abridge(asked) } else { spelt_out }, creator))
    }

    fn existing(&self, path: &str, wanted: Rights) -> Result<Node<'_>, Refusal> {
        // Only a valid path has a node, so the usual case need not be checked.
        let invalid = |missing| if path::is_valid(path) { missing } else { Refusal::BadArguments };
        self.nodes.get(path).map_err(invalid)?.open_to(self.caller, wanted)
    }

    fn parent(&self, path: &str, wanted: Rights) -> Result<Node<'_>, Refusal> {
        self.nodes.get(path::parent(path))?.open_to(self.caller, wanted)
    }

    fn create(
        &mut self,
        mut path: String,
        data: Option<&[u8]>,
        mode: Mode,
    ) -> Result<Effect, Refusal> {
        let Mode { lifetime, sequential, acl } = mode;
        let owner = match lifetime {
            Lifetime::Ephemeral => Some(self.session.ok_or(Refusal::BadArguments)?),
            Lifetime::Ttl { millis } if !TTL_MILLIS.contains(&millis) => {
                return Err(Refusal::BadArguments);
            }
            _ => None,
        };
        could_have_parent(&path)?;
        let (acl, creator) = acl.map_or(Ok((Vec::new(), None)), |acl| self.admit(&acl))?;
        if sequential {
            let creates = self.parent(&path, Rights::CREATE)?.head.creates;
            write!(path, "{creates:010}").expect("a string takes every write");
        }
        let head = StatPersisted {
            czxid: self.zxid,
            ctime: self.time,
            lifetime,
            owner,
            creator,
            ..StatPersisted::default()
        };
        self.link(path, head, &acl, data, 1)
    }

    fn adopt(&mut self, path: String, image: &Image, restoring: bool) -> Result<Effect, Refusal> {
        let Image { ctime, mtime, version, aversion, creates, lifetime, .. } = *image;
        require(!restoring || self.caller.iter().any(Identity::is_superuser), Refusal::NoAuth)?;
        require(lifetime != Lifetime::Ephemeral, Refusal::BadArguments)?;
        let (czxid, to_mtime, acl) = (self.zxid, mtime.wrapping_sub(ctime), Acl::copy(&image.acl));
        let head = StatPersisted {
            czxid,
            ctime,
            to_mtime,
            version,
            aversion,
            creates,
            lifetime,
            ..StatPersisted::default()
        };
        let data = image.data.as_deref();
        let Some(old) = self.nodes.get(&path).ok().filter(|_| restoring).map(|old| old.head) else {
            return self.link(path, head, &acl, data, u64::from(!restoring));
        };
        let mut node = Node { head, acl: Acl::plain(&acl), data };
        (node.head.creates, node.head.children) = (creates.max(old.creates), old.children);
        self.nodes.put(&path, Some(old), node.into());
        self.nodes.put_data(&path, node.data);
        Ok(self.acls.effect(Action::DataSet, path, &node, None))
    }

    /// Adds a node to its parent, whose count of creates rises by `creates`.
    fn link(
        &mut self,
        path: String,
        head: StatPersisted,
        acl: &[u8],
        data: Option<&[u8]>,
        creates: u64,
    ) -> Result<Effect, Refusal> {
        let node = Node { head, acl: self.nodes.digests.acl(acl, head.creator), data };
        let mut parent = self.parent(&path, Rights::CREATE)?;
        let old = parent.head;
        require(path::is_valid(&path), Refusal::BadArguments)?;
        require(self.nodes.get(&path).is_err(), Refusal::NodeExists)?;
        require(old.owner.is_none(), Refusal::NoChildrenForEphemerals)?;
        parent.head.creates = old.creates.saturating_add(creates);
        (parent.head.children, parent.head.to_pzxid) = (old.children + 1, self.zxid - old.czxid);
        let effect = self.acls.effect(Action::Created, path, &node, Some(&parent));
        let (parent, node) = (EncodedNode::from(parent), EncodedNode::from(node));
        self.nodes.put(path::parent(&effect.path), Some(old), parent);
        self.nodes.put(&effect.path, None, node);
        self.nodes.put_data(&effect.path, data);
        Ok(effect)
    }

    pub(super) fn delete(&mut self, path: String, version: Option<i32>) -> Result<Effect, Refusal> {
        could_have_parent(&path)?;
        require(!RESERVED.contains(&path.as_str()), Refusal::BadArguments)?;
        let (mut parent, node) = (self.parent(&path, Rights::DELETE)?, self.nodes.get(&path)?);
        let (old, head) = (parent.head, node.head);
        check_version(head.version, version)?;
        require(head.children == 0, Refusal::NotEmpty)?;
        (parent.head.children, parent.head.to_pzxid) = (old.children - 1, self.zxid - old.czxid);
        let effect = self.acls.effect(Action::Deleted, path, &node, Some(&parent));
        let parent = EncodedNode::from(parent);
        self.nodes.put(path::parent(&effect.path), Some(old), parent);
        self.nodes.remove(&effect.path, head);
        Ok(effect)
    }
}
