//! Arriving at the tree that a server would start with.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashSet;
use milonga_objects::lease::LeaseId;
use milonga_objects::namespace::import::{ImportedNode, ImportedSession};
use milonga_objects::namespace::{Lifetime, is_within};

use super::error::{Damage, Error, Warning};
use super::files::{Directories, Entry, Kind, folder};
use super::snapshot::{self, Snapshot};
use super::tree::{DataNode, DataTree, StoredStat};
use super::txn_log::{self, TxnLog};
use super::{digest, owner};

/// It lists the servers that are being left.
const CONFIG: &str = "/zookeeper/config";

/// A server's newest whole snapshot and the logs after it, in memory.
pub(crate) struct Files {
    pub(super) snapshot: (Entry, Vec<u8>),
    /// The newest snapshot, if that is another.
    pub(super) unfinished: Option<Entry>,
    pub(super) logs: Vec<(Entry, Vec<u8>)>,
    /// That of the server's last leader, if it is one of an ensemble.
    pub(super) epoch: u32,
}

/// All that a server had.
pub(crate) struct Database<'a> {
    pub(super) tree: DataTree<'a>,
    /// The highest that it can have shown a client.
    pub(crate) zxid: i64,
    pub(crate) warnings: Vec<Warning>,
}

/// An operator may have copied the files out of their folder.
fn existing_folder(directory: &Path) -> PathBuf {
    Some(folder(directory)).filter(|folder| folder.exists()).unwrap_or_else(|| directory.into())
}

/// What a file holds, or none if it is compressed and cut short.
fn contents(Entry { path, compression, .. }: &Entry) -> Result<Option<Vec<u8>>, Error> {
    compression.undo(fs::read(path).map_err(Error::io(path))?).map_err(Error::damaged(path))
}

fn current_epoch(folder: &Path) -> Result<u32, Error> {
    let path = &folder.join("currentEpoch");
    let damage = Damage { at: 0, what: "it is not a number" };
    match fs::read_to_string(path) {
        Ok(text) => text.trim().parse().map_err(|_| Error::damaged(path)(damage)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        Err(error) => Err(Error::io(path)(error)),
    }
}

/// A zxid is an epoch and a count, and each leader counts from one.
fn follows(last: i64, next: i64) -> bool {
    next > last && (next - 1 == last || next as u32 == 1)
}

impl Files {
    /// It fails if there is no log, unless the snapshot `may_be_alone` or is an export.
    pub(crate) fn read(
        Directories { data, logs }: &Directories,
        may_be_alone: bool,
    ) -> Result<Self, Error> {
        let data = existing_folder(data);
        let (mut snapshots, mut unfinished) = (Kind::Snapshot.list(&data)?, None);
        let snapshot = loop {
            let entry = snapshots.pop().ok_or_else(|| Error::NoSnapshot(data.clone()))?;
            match contents(&entry)?.filter(|file| snapshot::is_finished(file)) {
                Some(file) => break (entry, file),
                None => _ = unfinished.get_or_insert(entry),
            }
        };

        let log_folder = logs.as_deref().map_or_else(|| data.clone(), existing_folder);
        let (mut logs, epoch) = (Kind::Log.list(&log_folder)?, current_epoch(&data)?);
        // Only an ensemble starts epochs otherwise, and each of its servers records that.
        let is_export = snapshot.0.zxid > 0 && snapshot.0.zxid as u32 == 0 && epoch == 0;
        if logs.is_empty() && !is_export && !may_be_alone {
            return Err(Error::NoLogs(log_folder));
        }
        let first_needed = logs.iter().rposition(|log| log.zxid - 1 <= snapshot.0.zxid);
        let read = |log: Entry| match contents(&log)? {
            Some(file) => Ok((log, txn_log::trim(file))),
            None => Err(Error::io(&log.path)(ErrorKind::UnexpectedEof.into())),
        };
        let logs = logs.drain(first_needed.unwrap_or(0)..).map(read).collect::<Result<_, _>>()?;
        Ok(Self { snapshot, unfinished, logs, epoch })
    }

    /// Plays the logs over the snapshot.
    pub(crate) fn replay(&self, check_digest: bool) -> Result<Database<'_>, Error> {
        let (start, file) = &self.snapshot;
        let Snapshot { mut tree, reached, digest } =
            snapshot::parse(file).map_err(Error::damaged(&start.path))?;
        let (mut last, mut warnings) = (start.zxid, Vec::new());
        let mut expected = digest.filter(|(zxid, _)| *zxid == last).map(|(_, sum)| sum);
        for (Entry { path, zxid: first, .. }, file) in &self.logs {
            let mut log = TxnLog::new(file, *first).map_err(Error::damaged(path))?;
            while let Some((at, txn)) = log.next().map_err(Error::damaged(path))? {
                if txn.zxid <= start.zxid && last == start.zxid {
                    continue;
                }
                if !follows(last, txn.zxid) {
                    return Err(Error::Gap { path: path.clone(), at, last, found: txn.zxid });
                }
                last = txn.zxid;
                if !txn.changes.is_empty() {
                    expected = txn.digest;
                }
                tree.apply(txn);
            }
            warnings.extend(log.torn_at().map(|at| Warning::Torn(path.clone(), at)));
        }

        let unfinished = self.unfinished.iter().map(|snapshot| (snapshot, snapshot.zxid));
        for (snapshot, needed) in unfinished.chain([(start, reached)]) {
            if last < needed {
                return Err(Error::Short { path: snapshot.path.clone(), needed, last });
            }
        }
        warnings.extend(self.unfinished.iter().map(|it| Warning::Unfinished(it.path.clone())));
        // Nothing else shows that the end of an epoch is missing.
        if check_digest && expected.is_some_and(|sum| !digest::matches(&tree, sum)) {
            return Err(Error::Digest(last));
        }
        if let Some(node) = tree.nodes().find(|node| node.acl.is_none()) {
            return Err(Error::NoAcl(start.path.clone(), node.path.into()));
        }

        let mut ended = tree.owners();
        ended.retain(|it| !tree.sessions.contains_key(it) && owner::lifetime(*it).is_none());
        let orphans = ended.into_iter().map(|session| tree.close(session, last)).sum();
        warnings.extend((orphans > 0).then_some(Warning::Orphans(orphans)));
        // A new leader shows clients its epoch before it has logged anything.
        Ok(Database { tree, zxid: last.max(i64::from(self.epoch) << 32), warnings })
    }
}

impl Database<'_> {
    pub(crate) fn contains(&self, path: &str) -> bool {
        self.tree.contains(path)
    }

    /// The sessions to import with a subtree. None may go on without an ephemeral node of its own,
    /// or its client would think that it still held a lock.
    pub(crate) fn sessions(&self, top: &str) -> Vec<ImportedSession> {
        let (mut inside, mut outside) = (HashSet::default(), HashSet::default());
        for DataNode { path, stat, .. } in self.tree.nodes().filter(|node| node.stat.owner != 0) {
            if is_within(path, top) { &mut inside } else { &mut outside }.insert(stat.owner);
        }
        let session = |(id, millis): (&i64, &i32)| ImportedSession {
            id: LeaseId(id.cast_unsigned()),
            password: (!outside.contains(id)).then(|| owner::password(*id)),
            timeout: Duration::from_millis(u64::try_from(*millis).unwrap_or(0)),
        };
        let all = self.tree.sessions.iter();
        all.filter(|(id, _)| inside.contains(*id) || !outside.contains(*id)).map(session).collect()
    }

    /// Every node, after its parent.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = ImportedNode<'_>> {
        self.tree.nodes().filter(|node| node.path != CONFIG).map(|node| self.imported(node))
    }

    fn imported<'a>(
        &self,
        DataNode { path, data, acl, stat }: &'a DataNode<'_>,
    ) -> ImportedNode<'a> {
        let StoredStat { czxid, mzxid, pzxid, ctime, mtime, version, aversion, .. } = *stat;
        let is_ephemeral = stat.owner != 0 && self.tree.sessions.contains_key(&stat.owner);
        let lifetime = owner::lifetime(stat.owner).filter(|_| !is_ephemeral);
        ImportedNode {
            path,
            data: *data,
            acl: acl.as_deref().expect("`replay` has checked that each has one"),
            czxid,
            mzxid,
            pzxid,
            ctime,
            mtime,
            version,
            aversion,
            creates: stat.creates.cast_unsigned().into(),
            lifetime: lifetime.unwrap_or(Lifetime::Ephemeral),
            owner: is_ephemeral.then_some(LeaseId(stat.owner.cast_unsigned())),
        }
    }
}
