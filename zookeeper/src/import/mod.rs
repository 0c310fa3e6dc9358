//! Copying a subtree from a running ZooKeeper.

mod error;
mod source;

use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use milonga_objects::namespace::server::{Requester, Txn, TxnResult};
use milonga_objects::namespace::{Identity, Image, Nodes, Op, parent};
use milonga_objects::{Namespace, Runtime};

pub use self::error::Error;
use self::source::{Ensemble, SourceNode};

/// How many nodes are asked for at once, and the bytes of their paths. The requests must fit in
/// the sockets' buffers, since no reply is read until all are sent.
const ROUND_NODES: usize = 256;
const ROUND_BYTES: usize = 16 << 10;
/// ZooKeeper's own nodes, which describe the ensemble that is being left.
const SYSTEM: &str = "/zookeeper";

/// What to copy.
#[derive(Clone, Debug)]
pub struct Import {
    /// Some servers of the ensemble.
    pub servers: Vec<String>,
    /// Digest credentials, each `user:password`.
    pub credentials: Vec<String>,
    /// The top of the subtree, which keeps its path.
    pub top: String,
    /// Whether nodes that the namespace already has may be replaced.
    pub overwrite: bool,
    /// How long the ensemble has for each answer.
    pub patience: Duration,
}

/// What was copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ImportReport {
    /// Nodes, with the ancestors that were missing.
    pub nodes: u64,
    /// The bytes of their data.
    pub bytes: u64,
    /// Ephemeral nodes, which were left out.
    pub ephemerals: u64,
    /// Copied nodes whose ACL has a scheme that no client of a gateway can match.
    pub foreign_acls: u64,
    /// Whether the ensemble took any write or session meanwhile.
    pub source_changed: bool,
}

impl Import {
    /// Copies the subtree into the namespace of this name, which is created if need be.
    pub fn run<'a>(
        &'a self,
        runtime: &'a Runtime,
        name: &'a str,
    ) -> BoxFuture<'a, Result<ImportReport, Error>> {
        Box::pin(async {
            let mut source = Ensemble::connect(&self.servers, self.patience).await?;
            let result = self.copy(&mut source, runtime, name).await;
            if !matches!(result, Err(Error::Source(_))) {
                source.close().await;
            }
            result
        })
    }

    async fn copy(
        &self,
        source: &mut Ensemble,
        runtime: &Runtime,
        name: &str,
    ) -> Result<ImportReport, Error> {
        for credentials in &self.credentials {
            source.authenticate(credentials).await?;
        }
        let zxid = source.sync().await?;
        if source.fetch(std::slice::from_ref(&self.top)).await?[0].is_none() {
            return Err(Error::Missing(self.top.clone()));
        }
        let namespace: Namespace = runtime.open(name).await?;
        let mut absent =
            namespace.handle().read(|view| self.absent_lineage(view.nodes())).await??;
        // Some applications fence with zxids, which must therefore never fall.
        namespace.handle().update(Txn::advance_zxid(zxid)).await?;

        let mut report = ImportReport::default();
        // Only the highest new node is news to its parent's count of creates.
        let first_new = absent.last().cloned();
        absent.retain(|path| *path != self.top);
        let mut unvisited = vec![self.top.clone()];
        unvisited.extend(absent);
        while !unvisited.is_empty() {
            let paths = next_round(&mut unvisited);
            let mut steps = Vec::new();
            for (found, path) in source.fetch(&paths).await?.into_iter().zip(paths) {
                let Some(SourceNode { image, children, is_ephemeral }) = found else { continue };
                if is_ephemeral {
                    report.ephemerals += 1;
                    continue;
                }
                if path.len() >= self.top.len() {
                    let child = |name| format!("{}/{name}", path.trim_end_matches('/'));
                    unvisited.extend(children.iter().map(child).filter(|path| path != SYSTEM));
                }
                report.count(&image);
                let (is_first, image) = (Some(&path) == first_new.as_ref(), Box::new(image));
                steps.push(if is_first {
                    Op::Adopt { path, image }
                } else {
                    Op::Restore { path, image }
                });
            }
            write(&namespace, steps).await?;
        }
        Ok(ImportReport { source_changed: source.sync().await? != zxid, ..report })
    }

    /// The top and its ancestors, upwards, as far as the namespace lacks them.
    fn absent_lineage(&self, nodes: &Nodes) -> Result<Vec<String>, Error> {
        let occupied = match self.top.as_str() {
            "/" => nodes.children("/").map(|name| format!("/{name}")).find(|path| path != SYSTEM),
            top => nodes.get(top).ok().map(|_| top.into()),
        };
        if let Some(path) = occupied.filter(|_| !self.overwrite) {
            return Err(Error::Occupied(path));
        }
        let lineage = std::iter::successors(Some(self.top.as_str()), |path| Some(parent(path)));
        Ok(lineage.take_while(|path| nodes.get(path).is_err()).map(String::from).collect())
    }
}

impl ImportReport {
    fn count(&mut self, image: &Image) {
        let is_known = |scheme: &str| matches!(scheme, "world" | "digest" | "ip");
        self.nodes += 1;
        self.bytes += image.data.as_ref().map_or(0, Vec::len) as u64;
        self.foreign_acls += u64::from(!image.acl.iter().all(|grant| is_known(&grant.to.scheme)));
    }
}

/// The last paths, last first.
fn next_round(unvisited: &mut Vec<String>) -> Vec<String> {
    let (mut paths, mut bytes) = (Vec::new(), 0);
    while paths.len() < ROUND_NODES
        && bytes < ROUND_BYTES
        && let Some(path) = unvisited.pop()
    {
        bytes += path.len();
        paths.push(path);
    }
    paths
}

/// Takes the steps in order.
async fn write(namespace: &Namespace, steps: Vec<Op>) -> Result<(), Error> {
    let (namespace, mut superuser) =
        (namespace.handle(), Requester::new(None, Identity::superuser()));
    let mut writer = namespace.ordered()?;
    let (mut txns, mut answers) = (Vec::new(), Vec::new());
    for step in steps {
        let path = step.path().to_owned();
        superuser.request([step], &mut txns);
        answers.extend(txns.drain(..).map(|txn| check(path.clone(), writer.send(txn))));
    }
    try_join_all(answers).await.map(drop)
}

async fn check(
    path: String,
    answer: impl Future<Output = Result<TxnResult, milonga_objects::Error>>,
) -> Result<(), Error> {
    match answer.await? {
        TxnResult::Answered(_, results) if let Err((_, why)) = results[0].steps() => {
            Err(Error::Refused(path, why))
        }
        _ => Ok(()),
    }
}
