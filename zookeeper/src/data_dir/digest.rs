//! The sum by which ZooKeeper's servers, from 3.6, check that they have the same tree.

use flate2::Crc;

use super::tree::{DataNode, DataTree, StoredStat};
use crate::protocol::{JuteReader, Malformed, Put};

/// That of every release so far.
pub(super) const VERSION: i32 = 2;
/// The bytes of a version and a sum.
pub(super) const BYTES: usize = 12;

/// The sum, unless it is of another version.
pub(super) fn read(input: &mut JuteReader<'_>) -> Result<Option<i64>, Malformed> {
    let (version, sum) = (input.int()?, input.long()?);
    Ok((version == VERSION).then_some(sum))
}

/// A server takes a path's bytes in its locale's encoding, which is often ASCII for a daemon.
pub(super) fn matches(tree: &DataTree<'_>, expected: i64) -> bool {
    let in_ascii = |path: &str, crc: &mut Crc| {
        crc.update(path.replace(|c: char| !c.is_ascii(), "?").as_bytes());
    };
    sum(tree, |path, crc| crc.update(path.as_bytes())) == expected
        || sum(tree, in_ascii) == expected
}

fn sum(tree: &DataTree<'_>, add_path: impl Fn(&str, &mut Crc)) -> i64 {
    let (mut crc, mut numbers) = (Crc::new(), Vec::new());
    let of_node = |DataNode { path, data, stat, .. }: &DataNode<'_>| {
        let StoredStat { czxid, mzxid, pzxid, ctime, mtime, .. } = *stat;
        numbers.clear();
        numbers.long(czxid).long(mzxid).long(pzxid).long(ctime).long(mtime);
        numbers.int(stat.version).int(stat.creates).int(stat.aversion).long(stat.owner);
        crc.reset();
        add_path(path.trim_end_matches('/'), &mut crc);
        crc.update(data.unwrap_or_default());
        crc.update(&numbers);
        i64::from(crc.sum())
    };
    // Each server keeps its own figures in these.
    tree.nodes().filter(|node| !node.path.starts_with("/zookeeper/")).map(of_node).sum()
}
