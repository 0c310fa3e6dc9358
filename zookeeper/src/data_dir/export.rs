//! Writing a namespace as a snapshot from which ZooKeeper starts.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use milonga_objects::lease::{LeaseId, Leased};
use milonga_objects::namespace::server::NamespaceView;
use milonga_objects::namespace::{Lifetime, Node, Stat};
use milonga_objects::{Namespace, Runtime};

use super::error::Error;
use super::files::{Directories, Kind, folder, paths};
use super::owner;
use super::snapshot::Writer;
use super::tree::StoredStat;

/// How the name of a snapshot starts until it is whole. ZooKeeper passes over such a file.
const PARTIAL: &str = ".export-";

/// What was written.
#[derive(Clone, Debug, Default)]
pub struct ExportReport {
    /// The snapshot.
    pub path: PathBuf,
    /// The zxid that it is named for.
    pub zxid: i64,
    /// Nodes, with the root and ZooKeeper's own.
    pub nodes: u64,
    /// The bytes of their data.
    pub bytes: u64,
    /// The most that one has.
    pub largest: usize,
    /// Those that are ephemeral.
    pub ephemerals: u64,
    /// Those that have a TTL.
    pub ttl_nodes: u64,
    /// Sessions.
    pub sessions: u64,
    /// Those that their clients cannot attach, since ZooKeeper would want another password.
    pub lost_sessions: u64,
    /// Whether the namespace took any write or session meanwhile.
    pub source_changed: bool,
}

/// Writes the namespace of this name, as it is at one moment, for a server that has no data yet.
pub fn export<'a>(
    runtime: &'a Runtime,
    name: &'a str,
    to: &'a Directories,
) -> BoxFuture<'a, Result<ExportReport, Error>> {
    Box::pin(async move {
        // A server plays any logs that it finds over the snapshot.
        to.logs.iter().chain([&to.data]).try_for_each(|directory| check_vacant(directory))?;
        let namespace: Namespace = runtime.open_existing(name).await?;
        let view = namespace.handle().read(NamespaceView::clone).await?;
        let report = store(&view, &folder(&to.data))?;
        // The snapshot stands, whatever becomes of this.
        let now = namespace.handle().read(NamespaceView::zxid).await;
        Ok(ExportReport { source_changed: now != Ok(view.zxid()), ..report })
    })
}

fn is_partial(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PARTIAL.as_bytes()))
}

/// A directory may have `myid` and the like, but an epoch in its folder counts as data.
pub(super) fn check_vacant(directory: &Path) -> Result<(), Error> {
    let (folder, mut found) = (folder(directory), Vec::new());
    if folder.exists() {
        found.extend(paths(&folder)?.into_iter().filter(|path| !is_partial(path)));
    }
    for kind in [Kind::Snapshot, Kind::Log].into_iter().filter(|_| directory.exists()) {
        found.extend(kind.list(directory)?.into_iter().map(|entry| entry.path));
    }
    found.pop().map_or(Ok(()), |path| Err(Error::Occupied(path)))
}

pub(super) fn store(view: &NamespaceView, folder: &Path) -> Result<ExportReport, Error> {
    // It starts an epoch, as a new leader would. Gateways that were still running then have shown no
    // client a zxid that a lone server would refuse, or give again.
    let zxid = ((view.zxid() >> 32) + 1) << 32;
    let path = folder.join(Kind::Snapshot.name(zxid));
    let folder = &std::path::absolute(folder).map_err(Error::io(folder))?;
    let created = folder.ancestors().take_while(|directory| !directory.exists()).count();
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    // These are from exports that were killed. One that still runs now fails.
    for partial in paths(folder)?.iter().filter(|path| is_partial(path)) {
        fs::remove_file(partial).map_err(Error::io(partial))?;
    }
    let publish = || {
        // Only the umask narrows this. A server that cannot read its one snapshot starts empty.
        let permissions = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new()
            .prefix(PARTIAL)
            .permissions(permissions)
            .tempfile_in(folder)?;
        let report = write(view, file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(&path)?;
        for directory in folder.ancestors().take(created + 1) {
            File::open(directory)?.sync_all()?;
        }
        Ok(report)
    };
    let report = publish().map_err(Error::io(&path))?;
    Ok(ExportReport { path, zxid, ..report })
}

/// The id that each session is to have.
fn session_ids(view: &NamespaceView) -> BTreeMap<LeaseId, i64> {
    let mut unused = (1..).map(LeaseId).filter(|id| view.leases().get(*id).is_none());
    let ids = view.leases().iter().map(|(id, _)| id).filter(|id| Some(*id) != view.importer());
    ids.map(|id| {
        let new = owner::is_reserved(owner::of_session(id)).then(|| unused.next()).flatten();
        (id, owner::of_session(new.unwrap_or(id)))
    })
    .collect()
}

fn stored(node: &Node<'_>, sessions: &BTreeMap<LeaseId, i64>) -> StoredStat {
    let Stat { czxid, mzxid, pzxid, ctime, mtime, version, aversion, owner, .. } = node.stat();
    let owner = match node.lifetime() {
        Lifetime::Container => owner::CONTAINER,
        Lifetime::Ttl { millis } => owner::of_ttl(millis),
        _ => owner.map_or(0, |session| sessions[&session]),
    };
    // ZooKeeper's own counters turn negative too.
    let creates = node.creates() as i32;
    StoredStat { czxid, mzxid, ctime, mtime, version, creates, aversion, owner, pzxid }
}

fn write(view: &NamespaceView, file: impl Write) -> io::Result<ExportReport> {
    let (mut report, ids, mut sessions) =
        (ExportReport::default(), session_ids(view), BTreeMap::new());
    for (old, record) in view.leases().iter() {
        let Some(&id) = ids.get(&old) else { continue };
        sessions.insert(id, record.timeout().as_millis() as i32);
        report.sessions += 1;
        report.lost_sessions += u64::from(!record.has_password(&owner::password(id)));
    }
    let mut acls = BTreeMap::new();
    for (_, Node { acl, .. }) in view.nodes().subtree("/") {
        let next = acls.len() as i64 + 1;
        acls.entry(acl.grants()).or_insert(next);
    }

    let mut writer = Writer::new(file, &sessions, &acls);
    for (path, node) in view.nodes().subtree("/") {
        writer.node(&path, node.data, acls[&node.acl.grants()], &stored(&node, &ids))?;
        let bytes = node.data.map_or(0, <[u8]>::len);
        (report.nodes, report.bytes) = (report.nodes + 1, report.bytes + bytes as u64);
        report.largest = report.largest.max(bytes);
        report.ephemerals += u64::from(node.lifetime() == Lifetime::Ephemeral);
        report.ttl_nodes += u64::from(matches!(node.lifetime(), Lifetime::Ttl { .. }));
    }
    writer.finish().map(|()| report)
}
