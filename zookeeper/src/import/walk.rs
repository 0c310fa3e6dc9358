//! Reading a whole subtree from a running ZooKeeper.

use milonga_objects::namespace::parent;

use super::ensemble::{Credentials, Ensemble, SourceNode};
use super::error::Error;

/// How many nodes are asked for at once, and the bytes of their paths. The requests must fit in
/// the sockets' buffers, since no reply is read until all are sent.
const ROUND_NODES: usize = 256;
const ROUND_BYTES: usize = 16 << 10;
/// ZooKeeper's own nodes, which describe the ensemble that is being left.
const SYSTEM: &str = "/zookeeper";

#[derive(Default)]
pub(super) struct Subtree {
    /// With the top's ancestors, each after its parent.
    pub(super) nodes: Vec<SourceNode>,
    /// How many were left out.
    pub(super) ephemerals: u64,
    /// The ensemble's, at the end.
    pub(super) zxid: i64,
    /// Whether it had another at the start.
    pub(super) has_changed: bool,
}

/// Reads the subtree, and closes the session.
pub(super) async fn read(
    mut ensemble: Ensemble,
    credentials: &Credentials,
    top: &str,
) -> Result<Subtree, Error> {
    let result = walk(&mut ensemble, credentials, top).await;
    if !matches!(result, Err(Error::Source(_))) {
        ensemble.close().await;
    }
    result
}

async fn walk(
    ensemble: &mut Ensemble,
    credentials: &Credentials,
    top: &str,
) -> Result<Subtree, Error> {
    ensemble.authenticate(credentials).await?;
    let (start, mut subtree) = (ensemble.sync().await?, Subtree::default());
    let ancestors = std::iter::successors(Some(parent(top)), |path| Some(parent(path)));
    let mut unvisited = vec![top.to_owned()];
    unvisited.extend(ancestors.take_while(|path| *path != "/").map(String::from));
    while !unvisited.is_empty() {
        for (node, children) in ensemble.fetch(next_round(&mut unvisited)).await? {
            if node.is_ephemeral {
                subtree.ephemerals += 1;
                continue;
            }
            if node.path.len() >= top.len() {
                let child = |name| format!("{}/{name}", node.path.trim_end_matches('/'));
                unvisited.extend(children.iter().map(child).filter(|path| path != SYSTEM));
            }
            subtree.nodes.push(node);
        }
    }
    if !subtree.nodes.iter().any(|node| node.path == top) {
        return Err(Error::Missing(top.into()));
    }
    let zxid = ensemble.sync().await?;
    Ok(Subtree { zxid, has_changed: zxid != start, ..subtree })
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
