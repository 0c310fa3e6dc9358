//! Importing a subtree from ZooKeeper, all or nothing.
//!
//! All of the source is read and checked before anything goes to the log.

mod ensemble;
mod error;
mod walk;

use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_objects::namespace::import::{self, ImportError, ImportedNode, ImportedSession};
use milonga_objects::namespace::is_within;
use milonga_objects::{Namespace, Runtime};

pub use self::ensemble::Credentials;
use self::ensemble::{Ensemble, SourceNode};
pub use self::error::Error;
use crate::data_dir::{Directories, Files, Warning};

/// The schemes by which a client of a gateway can be known.
const SCHEMES: [&str; 5] = ["world", "digest", "ip", "sasl", "x509"];

type Nodes<'a> = Box<dyn Iterator<Item = ImportedNode<'a>> + Send + 'a>;

/// Where a tree comes from.
#[derive(Clone)]
pub enum Source {
    /// A running ensemble, which shows neither its sessions nor its nodes' lifetimes.
    Ensemble {
        /// Some of its servers.
        servers: Vec<String>,
        /// Whom to log in as.
        credentials: Credentials,
    },
    /// One server's files.
    DataDir {
        /// Where they are.
        directories: Directories,
        /// Whether the tree must match ZooKeeper's digest of it, if there is one.
        check_digest: bool,
        /// Whether a snapshot is taken though there is no log.
        allow_no_logs: bool,
    },
}

/// What to import.
#[derive(Clone)]
pub struct Import {
    /// Where it comes from.
    pub source: Source,
    /// The top of the subtree, which keeps its path.
    pub top: String,
    /// Whether a subtree that the namespace has there may be replaced.
    pub overwrite: bool,
    /// How long an ensemble has for each answer, and the timeout of the importer's session.
    pub patience: Duration,
}

/// What was imported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImportReport {
    /// Nodes, with the ancestors that were missing.
    pub nodes: u64,
    /// The bytes of their data.
    pub bytes: u64,
    /// The subtree's ephemeral nodes. Those of a running ensemble are left out.
    pub ephemerals: u64,
    /// Sessions.
    pub sessions: u64,
    /// Those that could not keep their ids, and so have lost their clients.
    pub lost_sessions: u64,
    /// The source's last zxid.
    pub zxid: i64,
    /// Nodes whose ACL has a scheme that no client of a gateway can match.
    pub foreign_acls: u64,
    /// Whether a running ensemble took any write or session meanwhile.
    pub source_changed: bool,
    /// What was amiss in the files.
    pub warnings: Vec<Warning>,
}

impl Import {
    /// Imports the subtree into the namespace of this name, which is created if need be.
    pub fn run<'a>(
        &'a self,
        runtime: &'a Runtime,
        name: &'a str,
    ) -> BoxFuture<'a, Result<ImportReport, Error>> {
        Box::pin(async move {
            match &self.source {
                Source::Ensemble { servers, credentials } => {
                    let ensemble = Ensemble::connect(servers, self.patience).await?;
                    let walk::Subtree { nodes, ephemerals, zxid, has_changed } =
                        walk::read(ensemble, credentials, &self.top).await?;
                    let nodes: Nodes<'_> = Box::new(nodes.iter().map(SourceNode::imported));
                    let report = self.install(runtime, name, zxid, Vec::new(), nodes).await?;
                    Ok(ImportReport { ephemerals, source_changed: has_changed, ..report })
                }
                Source::DataDir { directories, check_digest, allow_no_logs } => {
                    let files = Files::read(directories, *allow_no_logs)?;
                    let database = files.replay(*check_digest)?;
                    if !database.contains(&self.top) {
                        return Err(Error::Missing(self.top.clone()));
                    }
                    let (zxid, sessions) = (database.zxid, database.sessions(&self.top));
                    let nodes: Nodes<'_> = Box::new(database.nodes());
                    let report = self.install(runtime, name, zxid, sessions, nodes).await?;
                    Ok(ImportReport { warnings: database.warnings, ..report })
                }
            }
        })
    }

    /// Takes those of the nodes that are in the subtree or above it.
    async fn install(
        &self,
        runtime: &Runtime,
        name: &str,
        zxid: i64,
        sessions: Vec<ImportedSession>,
        nodes: Nodes<'_>,
    ) -> Result<ImportReport, ImportError> {
        let namespace: Namespace = runtime.open(name).await.map_err(ImportError::Staging)?;
        let before = namespace.handle().read(|view| view.nodes().clone()).await;
        let before = before.map_err(ImportError::Staging)?;
        let mut report =
            ImportReport { sessions: sessions.len() as u64, zxid, ..ImportReport::default() };
        let Self { top, overwrite, patience, .. } = self;
        let nodes = nodes.filter(|node| {
            let (is_inside, is_above) = (is_within(node.path, top), is_within(top, node.path));
            if is_inside || (is_above && before.get(node.path).is_err()) {
                report.count(node);
            }
            is_inside || is_above
        });
        let (top, overwrite, timeout) = (top.clone(), *overwrite, *patience);
        let import = import::Import { top, overwrite, zxid, sessions, timeout };
        let imported = namespace.import(&import, nodes).await?;
        Ok(ImportReport { lost_sessions: imported.renumbered() as u64, ..report })
    }
}

impl ImportReport {
    fn count(&mut self, node: &ImportedNode<'_>) {
        let is_foreign = node.acl.iter().any(|grant| !SCHEMES.contains(&&*grant.to.scheme));
        self.nodes += 1;
        self.bytes += node.data.map_or(0, <[u8]>::len) as u64;
        self.ephemerals += u64::from(node.owner.is_some());
        self.foreign_acls += u64::from(is_foreign);
    }
}
