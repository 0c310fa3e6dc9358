//! An import, as each view plays it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use milonga_runtime::Place;
use serde::{Deserialize, Serialize};

use super::step::{Record, Step};
use super::{ImportError, Imported};
use crate::lease::LeaseId;
use crate::namespace::attachment::{Attachment, Password};
use crate::namespace::effect::TxnResult;
use crate::namespace::node::StatPersisted;
use crate::namespace::nodes::{RESERVED, SYSTEM};
use crate::namespace::view::{HIGHEST_START, NamespaceView, SessionRecord};
use crate::namespace::{Acl, Lifetime, Node, Nodes, Refusal, path};

/// A sweep must fit in an update, with the path of the node that it deletes.
const MAX_PATH: usize = milonga_runtime::limits::MAX_RECORD - (16 << 10);

/// What an import has staged so far.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::namespace) struct Staged {
    /// The importer's.
    pub(in crate::namespace) session: LeaseId,
    top: String,
    overwrite: bool,
    /// Whether it has brought [`SYSTEM`] or a node below that, and so replaces them all.
    has_system: bool,
    sessions: BTreeMap<LeaseId, (Option<Password>, Duration)>,
    nodes: Nodes,
    /// The highest that a node has.
    zxid: i64,
    /// The start of a record whose end is in a later update.
    #[serde(with = "serde_bytes")]
    unfinished: Vec<u8>,
}

fn refused(path: &str, why: Refusal) -> ImportError {
    ImportError::Refused(path.into(), why)
}

/// The node and its ancestors, upwards.
fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (*path != "/").then(|| path::parent(path)))
}

/// Fails if an import would replace a node that somebody has created.
fn check_vacant(nodes: &Nodes, top: &str, has_system: bool) -> Result<(), ImportError> {
    let is_created = |path: &String| {
        !RESERVED.contains(&path.as_str()) && (has_system || !path::is_within(path, SYSTEM))
    };
    let occupied = nodes.subtree(top).map(|(path, _)| path).find(is_created);
    occupied.map_or(Ok(()), |path| Err(ImportError::Occupied(path)))
}

/// Changes the head of a node that is to have children.
fn edit_parent(
    nodes: &mut Nodes,
    path: &str,
    edit: impl FnOnce(&mut StatPersisted),
) -> Result<(), ImportError> {
    match nodes.get(path).map_err(|why| refused(path, why))?.head.owner {
        Some(_) => Err(refused(path, Refusal::NoChildrenForEphemerals)),
        None => {
            nodes.edit_head(path, edit);
            Ok(())
        }
    }
}

impl Staged {
    pub(in crate::namespace) fn weight(&self) -> u64 {
        self.nodes.weight() + self.unfinished.len() as u64
    }

    fn extend(&mut self, bytes: &[u8]) -> Result<(), ImportError> {
        let mut buffer = std::mem::take(&mut self.unfinished);
        buffer.extend_from_slice(bytes);
        // Siblings that come together are added to their parent's count at once.
        let (mut rest, mut family, mut siblings) = (&buffer[..], "/", 0);
        while let Ok((record, later)) = postcard::take_from_bytes(rest) {
            rest = later;
            match record {
                Record::Session(id, password, timeout) => {
                    self.sessions.insert(id, (password, timeout));
                }
                Record::Node { path, head, acl, data } => {
                    if path::parent(path) != family {
                        self.count(family, std::mem::take(&mut siblings))?;
                        family = path::parent(path);
                    }
                    let node = Node { head, acl: Acl::plain(acl), data };
                    siblings += u32::from(self.add(path, node).map_err(|why| refused(path, why))?);
                }
            }
        }
        self.unfinished = rest.into();
        self.count(family, siblings)
    }

    fn count(&mut self, parent: &str, children: u32) -> Result<(), ImportError> {
        edit_parent(&mut self.nodes, parent, |head| head.children += children)
    }

    /// Says whether it is a new child of its parent, as any is but those that every tree has.
    fn add(&mut self, path: &str, mut node: Node<'_>) -> Result<bool, Refusal> {
        let StatPersisted { czxid, to_mzxid, to_pzxid, lifetime, owner, .. } = node.head;
        let zxids = [0, to_mzxid, to_pzxid].map(|distance| czxid.saturating_add(distance));
        let is_reserved = RESERVED.contains(&path);
        let is_sound = path::is_valid(path)
            && path.len() <= MAX_PATH
            && (path::is_within(path, &self.top) || path::is_within(&self.top, path))
            && zxids.iter().all(|zxid| (-1..HIGHEST_START).contains(zxid))
            && owner.is_some() == (lifetime == Lifetime::Ephemeral)
            && (!is_reserved || lifetime == Lifetime::Persistent);
        if !is_sound {
            return Err(Refusal::BadArguments);
        }
        if owner.is_some_and(|owner| !self.sessions.contains_key(&owner)) {
            return Err(Refusal::SessionExpired);
        }
        self.zxid = zxids.into_iter().fold(self.zxid, i64::max);
        self.has_system |= path::is_within(path, SYSTEM);
        let old = if is_reserved { Some(self.nodes.get(path)?.head) } else { None };
        node.head.children = old.map_or(0, |old| old.children);
        let is_new = self.nodes.put(path, old, node.into());
        self.nodes.put_data(path, node.data);
        if is_new || is_reserved { Ok(is_new) } else { Err(Refusal::NodeExists) }
    }
}

impl NamespaceView {
    /// A step that is refused ends its import.
    pub(in crate::namespace) fn import(&mut self, step: Step, place: Place) -> TxnResult {
        let result = match step {
            Step::Begin { top, overwrite, password, timeout } => {
                self.begin(top, overwrite, SessionRecord::new(password, timeout), place)
            }
            Step::Stage(session, bytes) => self.take_staged(session).and_then(|mut staged| {
                staged.extend(&bytes).inspect_err(|_| _ = self.sessions.release(session))?;
                self.staged = Some(staged);
                Ok(TxnResult::Nothing)
            }),
            Step::Commit(session, zxid) => self.take_staged(session).and_then(|staged| {
                let importer = self.sessions.release(session).ok_or(ImportError::Displaced)?;
                Ok(TxnResult::Imported(Arc::new(self.commit(*staged, zxid, importer.password)?)))
            }),
        };
        result.unwrap_or_else(TxnResult::NotImported)
    }

    /// The session of an import that is under way, or whose importer has died.
    pub fn importer(&self) -> Option<LeaseId> {
        self.staged.as_ref().map(|staged| staged.session)
    }

    /// The zxid to compare nodes with, when a client that has seen `zxid` sets its watches again.
    ///
    /// Imported nodes keep their zxids, so one may have changed though it shows an earlier zxid. If
    /// an import has replaced nodes since, this is below them all.
    pub fn watched_until(&self, session: LeaseId, zxid: i64) -> i64 {
        let record = self.sessions.get(session);
        if record.is_some_and(|record| record.replaced_at.is_some_and(|at| at > zxid)) {
            i64::MIN
        } else {
            zxid
        }
    }

    fn take_staged(&mut self, session: LeaseId) -> Result<Box<Staged>, ImportError> {
        self.staged.take_if(|staged| staged.session == session).ok_or(ImportError::Displaced)
    }

    fn begin(
        &mut self,
        top: String,
        overwrite: bool,
        record: SessionRecord,
        place: Place,
    ) -> Result<TxnResult, ImportError> {
        if !path::is_valid(&top) || path::is_within(&top, SYSTEM) {
            return Err(refused(&top, Refusal::BadArguments));
        }
        if !overwrite {
            check_vacant(&self.nodes, &top, false)?;
        }
        if let Some(earlier) = self.importer() {
            self.sessions.release(earlier);
        }
        self.sessions.skip_and_note(place);
        let timeout = record.timeout;
        let session = self.sessions.grant(timeout, record);
        let (has_system, sessions, nodes, zxid, unfinished) = Default::default();
        let staged =
            Staged { session, top, overwrite, has_system, sessions, nodes, zxid, unfinished };
        self.staged = Some(Box::new(staged));
        Ok(TxnResult::Attached(Attachment(session, 0), timeout))
    }

    /// `secret` is a password that no client has.
    fn commit(
        &mut self,
        mut staged: Staged,
        zxid: i64,
        secret: Password,
    ) -> Result<Imported, ImportError> {
        let (top, before) = (staged.top.clone(), self.nodes.clone());
        if !staged.unfinished.is_empty() {
            return Err(refused(&top, Refusal::BadArguments));
        }
        staged.nodes.get(&top).map_err(|why| refused(&top, why))?;
        if !staged.overwrite {
            check_vacant(&before, &top, staged.has_system)?;
        }
        let zxid = self.zxid.max(staged.zxid).max(zxid.min(HIGHEST_START)) + 1;
        let first_new = lineage(&top).take_while(|path| before.get(path).is_err()).last();
        if let Some(first_new) = first_new {
            edit_parent(&mut self.nodes, path::parent(first_new), |head| {
                (head.children, head.creates) = (head.children + 1, head.creates.saturating_add(1));
                head.to_pzxid = zxid - head.czxid;
            })?;
        }

        // From here on nothing fails.
        self.zxid = zxid;
        let renumbered = self.adopt_sessions(&mut staged, secret, first_new.is_none());
        for (path, node) in before.subtree(&top) {
            if staged.has_system || !path::is_within(&path, SYSTEM) {
                self.nodes.remove(&path, node.head);
            }
        }
        for path in lineage(&top).chain(RESERVED).filter(|path| self.nodes.get(path).is_ok()) {
            if let Ok(head) = staged.nodes.get(path).map(|node| node.head) {
                staged.nodes.remove(path, head);
            }
        }
        self.nodes.absorb(staged.nodes);
        let top = first_new.unwrap_or(&top).into();
        Ok(Imported { before, after: self.nodes.clone(), top, renumbered })
    }

    /// Says how many could not keep their ids.
    fn adopt_sessions(&mut self, staged: &mut Staged, secret: Password, replaces: bool) -> usize {
        if replaces {
            for id in Vec::from_iter(self.sessions.iter().map(|(id, _)| id)) {
                if let Some(record) = self.sessions.get_mut(id) {
                    record.replaced_at = Some(self.zxid);
                }
            }
        }
        // An earlier import may have brought the same session. The importer's id has risen faster
        // than its attachments, so it gets none of their numbers again, nor their identities.
        let attachment = staged.session.0;
        staged.sessions.retain(|id, (password, timeout)| {
            let Some(password) = password else { return true };
            let record = SessionRecord { attachment, ..SessionRecord::new(*password, *timeout) };
            !self.sessions.adopt(*id, *timeout, record)
        });
        for (old, (_, timeout)) in &staged.sessions {
            let new = self.sessions.grant(*timeout, SessionRecord::new(secret, *timeout));
            for path in Vec::from_iter(staged.nodes.owned_by(*old).map(String::from)) {
                staged.nodes.edit_head(&path, |head| head.owner = Some(new));
            }
        }
        staged.sessions.len()
    }
}
