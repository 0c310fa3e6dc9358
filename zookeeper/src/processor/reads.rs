//! Answering from the view.

use std::borrow::Cow;

use milonga_objects::namespace::server::NamespaceView;
use milonga_objects::namespace::{Grant, Identity, Node, Nodes, Refusal, Rights, Stat};

use super::cnxn::{CnxnId, ServerCnxn};
use super::watches::{WatchManager, WatcherModes};
use crate::auth::user_name;
use crate::disconnect::DisconnectReason;
use crate::protocol::request::{NodeRead, ReadRequest};
use crate::protocol::{Code, Event, Put, op, reply};

/// A guess at the bytes of a name or a path in a reply.
const NAME: usize = 64;

/// About how long the reply will be, if no node is given more than `largest_write` bytes first.
pub(super) fn weight(read: &ReadRequest<'_>, nodes: &Nodes, largest_write: usize) -> usize {
    let of_node = |code, NodeRead { path, .. }: &NodeRead<'_>| {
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
        ReadRequest::Node(code, target) => of_node(*code, target),
        ReadRequest::Many(reads) => reads.iter().map(|(code, target)| of_node(*code, target)).sum(),
        _ => NAME,
    }
}

/// One connection, at one point of playback.
pub(super) struct ReadContext<'a> {
    pub(super) view: &'a NamespaceView,
    pub(super) id: CnxnId,
    pub(super) cnxn: &'a mut ServerCnxn,
    pub(super) watches: &'a mut WatchManager,
}

impl ReadContext<'_> {
    pub(super) fn answer(&mut self, xid: i32, read: ReadRequest<'_>) {
        if let ReadRequest::SetWatches(zxid, lists) = &read {
            self.set_watches(*zxid, lists);
        }
        let mut out = std::mem::take(&mut self.cnxn.outbox);
        reply::reply(&mut out, xid, self.view.zxid(), |out| self.body(read, out));
        if self.cnxn.is_live() {
            self.cnxn.outbox = out;
        }
    }

    fn body(&mut self, read: ReadRequest<'_>, out: &mut Vec<u8>) -> Result<(), Code> {
        match read {
            ReadRequest::Ping | ReadRequest::SetWatches(..) => {}
            ReadRequest::Node(code, target) => self.node(code, &target, out)?,
            ReadRequest::Many(reads) => {
                for (code, target) in reads {
                    if out.len() > self.cnxn.limits.backlog {
                        self.cnxn.end(DisconnectReason::Over("the size of a reply"));
                        break;
                    }
                    reply::step(out, code, |out| self.node(code, &target, out));
                }
                reply::end_of_steps(out);
            }
            ReadRequest::Ephemerals(prefix) => {
                let owned = self.view.nodes().owned_by(self.cnxn.attachment.0);
                out.list(owned.filter(|path| path.starts_with(&*prefix)), Put::text);
            }
            ReadRequest::WhoAmI => {
                out.list(self.cnxn.requester.identities(), |out, who| {
                    out.text(&who.scheme).text(user_name(who))
                });
            }
            ReadRequest::AddWatch { path, mode } => {
                let kind = match mode {
                    0 => WatcherModes::PERSISTENT,
                    1 => WatcherModes::RECURSIVE,
                    _ => return Err(Refusal::BadArguments.into()),
                };
                self.watch(&path, kind);
                out.int(Code::OK.0);
            }
            ReadRequest::FindWatches { path, kind, remove } => {
                let kinds = match kind {
                    1 => WatcherModes::CHILDREN,
                    2 => WatcherModes::DATA,
                    3 => WatcherModes::ALL,
                    4 => WatcherModes::PERSISTENT,
                    5 => WatcherModes::RECURSIVE,
                    _ => return Err(Refusal::BadArguments.into()),
                };
                if !self.watches.has(self.id, &path, kinds) {
                    return Err(Code::NO_WATCHER);
                }
                if remove {
                    self.watches.remove(self.id, &path, kinds);
                }
            }
            ReadRequest::Refuse(code) => return Err(code),
        }
        Ok(())
    }

    fn node(&mut self, code: i32, target: &NodeRead<'_>, out: &mut Vec<u8>) -> Result<(), Code> {
        let (nodes, path) = (self.view.nodes(), &*target.path);
        if code == op::EXISTS {
            if path.contains('\0') {
                return Err(Refusal::BadArguments.into());
            }
            let node = nodes
                .get(path)
                .and_then(|it| it.open_to(self.cnxn.requester.identities(), Rights::READ));
            // A missing node can be watched, and a closed one cannot.
            if target.watch && !matches!(node, Err(Refusal::NoAuth)) {
                self.watch(path, WatcherModes::DATA);
            }
            reply::stat(out, &node?.stat());
            return Ok(());
        }
        let wanted = if code == op::GET_ACL { Rights::READ | Rights::ADMIN } else { Rights::READ };
        let node = nodes.get(path)?.open_to(self.cnxn.requester.identities(), wanted)?;
        match code {
            op::GET_DATA => out.buffer(node.data),
            op::GET_ACL => out.acl(&acl_as_shown(node, self.cnxn.requester.identities())),
            op::GET_ALL_CHILDREN_NUMBER => out.int(nodes.descendants(path) as i32),
            _ => out.list(nodes.children(path), Put::text),
        };
        if !matches!(code, op::GET_CHILDREN | op::GET_ALL_CHILDREN_NUMBER) {
            reply::stat(out, &node.stat());
        }
        if target.watch {
            self.watch(
                path,
                if code == op::GET_DATA { WatcherModes::DATA } else { WatcherModes::CHILDREN },
            );
        }
        Ok(())
    }

    fn watch(&mut self, path: &str, kind: WatcherModes) {
        if !self.watches.add(self.id, path, kind) {
            self.cnxn.end(DisconnectReason::Over("watches"));
        }
    }

    /// Sets again the watches of a client that has seen `zxid`, and fires those that it missed.
    fn set_watches(&mut self, zxid: i64, lists: &[Vec<Cow<'_, str>>; 5]) {
        let [data, absent, children, persistent, recursive] = lists;
        let (nodes, zxid) = (self.view.nodes(), self.view.watched_until(self.cnxn.session(), zxid));
        let stat = |path| nodes.get(path).ok().map(|node| node.stat());
        let mut resume = |path: &str, kind, missed| match missed {
            Some(event) => self.cnxn.tell(event, path),
            None => self.watch(path, kind),
        };
        for path in data {
            let changed = |it: Stat| (it.mzxid > zxid).then_some(Event::DataChanged);
            resume(path, WatcherModes::DATA, stat(path).map_or(Some(Event::Deleted), changed));
        }
        for path in absent {
            resume(path, WatcherModes::DATA, stat(path).map(|_| Event::Created));
        }
        for path in children {
            let changed = |it: Stat| (it.pzxid > zxid).then_some(Event::ChildrenChanged);
            resume(path, WatcherModes::CHILDREN, stat(path).map_or(Some(Event::Deleted), changed));
        }
        persistent.iter().for_each(|path| resume(path, WatcherModes::PERSISTENT, None));
        recursive.iter().for_each(|path| resume(path, WatcherModes::RECURSIVE, None));
    }
}

/// Only those who may set an ACL see its hashes.
fn acl_as_shown(node: Node<'_>, caller: &[Identity]) -> Vec<Grant> {
    let mut acl = node.acl.grants();
    if !node.acl.permits(caller, Rights::ADMIN) {
        for Grant { to, .. } in acl.iter_mut().filter(|grant| grant.to.scheme == "digest") {
            to.id = format!("{}:x", user_name(to));
        }
    }
    acl
}
