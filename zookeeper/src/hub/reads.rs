//! Answering from the view.

use std::borrow::Cow;

use milonga_objects::namespace::{Grant, Identity, Node, Nodes, Refusal, Rights, Stat, View};

use super::LinkId;
use super::link::{End, Link};
use super::watches::{Kinds, Watches};
use crate::limits::MAX_BACKLOG;
use crate::protocol::request::{Read, Target};
use crate::protocol::{Code, Event, Put, op, reply};

/// A guess at the bytes of a name or a path in a reply.
const NAME: usize = 64;

/// About how long the reply will be, if no node is given more than `largest_write` bytes first.
pub(super) fn weight(read: &Read<'_>, nodes: &Nodes, largest_write: usize) -> usize {
    let of_node = |code, Target { path, .. }: &Target<'_>| {
        let node = nodes.get(path).ok();
        NAME + match code {
            op::GET_DATA => largest_write.max(node.and_then(|it| it.data).map_or(0, <[u8]>::len)),
            op::GET_CHILDREN | op::GET_CHILDREN2 => {
                node.map_or(0, |node| NAME * node.stat().children as usize)
            }
            _ => 0,
        }
    };
    match read {
        Read::Node(code, target) => of_node(*code, target),
        Read::Many(reads) => reads.iter().map(|(code, target)| of_node(*code, target)).sum(),
        _ => NAME,
    }
}

/// One link, at one point of playback.
pub(super) struct Reading<'a> {
    pub(super) view: &'a View,
    pub(super) id: LinkId,
    pub(super) link: &'a mut Link,
    pub(super) watches: &'a mut Watches,
}

impl Reading<'_> {
    pub(super) fn answer(&mut self, xid: i32, read: Read<'_>) {
        if let Read::SetWatches(zxid, lists) = &read {
            self.set_watches(*zxid, lists);
        }
        let mut out = std::mem::take(&mut self.link.outbox);
        reply::reply(&mut out, xid, self.view.zxid(), |out| self.body(read, out));
        if self.link.is_live() {
            self.link.outbox = out;
        }
    }

    fn body(&mut self, read: Read<'_>, out: &mut Vec<u8>) -> Result<(), Code> {
        match read {
            Read::Ping | Read::SetWatches(..) => {}
            Read::Node(code, target) => self.node(code, &target, out)?,
            Read::Many(reads) => {
                for (code, target) in reads {
                    if out.len() > MAX_BACKLOG {
                        self.link.end(End::Over("the size of a reply"));
                        break;
                    }
                    reply::step(out, code, |out| self.node(code, &target, out));
                }
                reply::end_of_steps(out);
            }
            Read::Ephemerals(prefix) => {
                let owned = self.view.nodes().owned_by(self.link.attachment.0);
                out.list(owned.filter(|path| path.starts_with(&*prefix)), Put::text);
            }
            Read::WhoAmI => {
                out.list(&self.link.ids, |out, who| out.text(&who.scheme).text(user(who)));
            }
            Read::AddWatch { path, mode } => {
                let kind = match mode {
                    0 => Kinds::PERSISTENT,
                    1 => Kinds::RECURSIVE,
                    _ => return Err(Refusal::BadArguments.into()),
                };
                self.watch(&path, kind);
                out.int(Code::OK.0);
            }
            Read::FindWatches { path, kind, remove } => {
                let kinds = match kind {
                    1 => Kinds::CHILDREN,
                    2 => Kinds::DATA,
                    3 => Kinds::ALL,
                    4 => Kinds::PERSISTENT,
                    5 => Kinds::RECURSIVE,
                    _ => return Err(Refusal::BadArguments.into()),
                };
                if !self.watches.has(self.id, &path, kinds) {
                    return Err(Code::NO_WATCHER);
                }
                if remove {
                    self.watches.remove(self.id, &path, kinds);
                }
            }
            Read::Refuse(code) => return Err(code),
        }
        Ok(())
    }

    fn node(&mut self, code: i32, target: &Target<'_>, out: &mut Vec<u8>) -> Result<(), Code> {
        let (nodes, path) = (self.view.nodes(), &*target.path);
        if code == op::EXISTS {
            if path.contains('\0') {
                return Err(Refusal::BadArguments.into());
            }
            let node = nodes.get(path).and_then(|it| it.open_to(&self.link.ids, Rights::READ));
            // A missing node can be watched, and a closed one cannot.
            if target.watch && !matches!(node, Err(Refusal::NoAuth)) {
                self.watch(path, Kinds::DATA);
            }
            reply::stat(out, &node?.stat());
            return Ok(());
        }
        let wanted = if code == op::GET_ACL { Rights::READ | Rights::ADMIN } else { Rights::READ };
        let node = nodes.get(path)?.open_to(&self.link.ids, wanted)?;
        match code {
            op::GET_DATA => out.buffer(node.data),
            op::GET_ACL => out.acl(&acl_as_shown(node, &self.link.ids)),
            op::GET_ALL_CHILDREN_NUMBER => out.int(nodes.descendants(path) as i32),
            _ => out.list(nodes.children(path), Put::text),
        };
        if !matches!(code, op::GET_CHILDREN | op::GET_ALL_CHILDREN_NUMBER) {
            reply::stat(out, &node.stat());
        }
        if target.watch {
            self.watch(path, if code == op::GET_DATA { Kinds::DATA } else { Kinds::CHILDREN });
        }
        Ok(())
    }

    fn watch(&mut self, path: &str, kind: Kinds) {
        if !self.watches.add(self.id, path, kind) {
            self.link.end(End::Over("watches"));
        }
    }

    /// Sets again the watches of a client that has seen `zxid`, and fires those that it missed.
    fn set_watches(&mut self, zxid: i64, lists: &[Vec<Cow<'_, str>>; 5]) {
        let [data, absent, children, persistent, recursive] = lists;
        let nodes = self.view.nodes();
        let stat = |path| nodes.get(path).ok().map(|node| node.stat());
        let mut resume = |path: &str, kind, missed| match missed {
            Some(event) => self.link.tell(event, path),
            None => self.watch(path, kind),
        };
        for path in data {
            let changed = |it: Stat| (it.mzxid > zxid).then_some(Event::DataChanged);
            resume(path, Kinds::DATA, stat(path).map_or(Some(Event::Deleted), changed));
        }
        for path in absent {
            resume(path, Kinds::DATA, stat(path).map(|_| Event::Created));
        }
        for path in children {
            let changed = |it: Stat| (it.pzxid > zxid).then_some(Event::ChildrenChanged);
            resume(path, Kinds::CHILDREN, stat(path).map_or(Some(Event::Deleted), changed));
        }
        persistent.iter().for_each(|path| resume(path, Kinds::PERSISTENT, None));
        recursive.iter().for_each(|path| resume(path, Kinds::RECURSIVE, None));
    }
}

/// An identity's id, without the hash of its password.
fn user(Identity { scheme, id }: &Identity) -> &str {
    id.split_once(':').filter(|_| scheme == "digest").map_or(id, |(user, _)| user)
}

/// Only those who may set an ACL see its hashes.
fn acl_as_shown(node: Node<'_>, caller: &[Identity]) -> Vec<Grant> {
    let mut acl = node.acl.grants();
    if !node.acl.permits(caller, Rights::ADMIN) {
        for Grant { to, .. } in acl.iter_mut().filter(|grant| grant.to.scheme == "digest") {
            to.id = format!("{}:x", user(to));
        }
    }
    acl
}
