//! A snapshot's bytes.
//!
//! After its header come the sessions, the ACLs with a number for each, and the nodes, each after
//! its parent. A *seal* then has the checksum of all before it. From 3.6 a digest can follow, and
//! from 3.9 the last zxid, each with a seal of its own.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use adler2::Adler32;
use foldhash::HashMap;
use milonga_objects::namespace::Grant;

use super::error::Damage;
use super::files::Kind;
use super::tree::{DataNode, DataTree, StoredStat};
use super::{digest, txn};
use crate::protocol::{JuteReader, Malformed, Put};

/// The path `/`, which ends the nodes and each seal. The root's own path is stored as empty.
const END: &[u8] = b"\0\0\0\x01/";
const SEAL: usize = 8 + END.len();
/// The number that stands for the open ACL without being listed.
const OPEN_ACL: i64 = -1;
/// The bytes that are gathered for one write.
const BUFFER: usize = 1 << 20;

pub(super) struct Snapshot<'a> {
    pub(super) tree: DataTree<'a>,
    /// A zxid that the server had reached when it was finished, if it says.
    pub(super) reached: i64,
    /// A zxid, and the digest that the tree had then.
    pub(super) digest: Option<(i64, i64)>,
}

/// Whether its server went on to the end, by ZooKeeper's own test.
pub(super) fn is_finished(file: &[u8]) -> bool {
    file.ends_with(END)
}

struct Reader<'a> {
    file: &'a [u8],
    input: JuteReader<'a>,
    /// That of the bytes before `summed`.
    checksum: Adler32,
    summed: usize,
}

impl<'a> Reader<'a> {
    fn at(&self) -> usize {
        self.file.len() - self.input.0.len()
    }

    fn read<T>(
        &mut self,
        otherwise: &'static str,
        read: impl FnOnce(&mut JuteReader<'a>) -> Result<T, Malformed>,
    ) -> Result<T, Damage> {
        let at = self.at();
        read(&mut self.input).map_err(Damage::instead(at, otherwise))
    }

    fn seal(&mut self) -> Result<(), Damage> {
        let at = self.at();
        self.checksum.write_slice(&self.file[std::mem::replace(&mut self.summed, at)..at]);
        let checksum = i64::from(self.checksum.checksum());
        self.read("the checksum there does not match the bytes before it", |input| {
            let is_whole = input.long()? == checksum && txn::path(input)? == "/";
            is_whole.then_some(()).ok_or(Malformed)
        })
    }
}

/// The next node, or none at their end.
fn node<'a>(
    input: &mut JuteReader<'a>,
    acls: &HashMap<i64, Arc<[Grant]>>,
) -> Result<Option<DataNode<'a>>, Malformed> {
    let path = match txn::path(input)? {
        "/" => return Ok(None),
        "" => "/",
        path => path,
    };
    let (data, acl) = (input.buffer()?, acls.get(&input.long()?).cloned());
    let stat = StoredStat {
        czxid: input.long()?,
        mzxid: input.long()?,
        ctime: input.long()?,
        mtime: input.long()?,
        version: input.int()?,
        creates: input.int()?,
        aversion: input.int()?,
        owner: input.long()?,
        pzxid: input.long()?,
    };
    Ok(Some(DataNode { path, data, acl, stat }))
}

pub(super) fn parse(file: &[u8]) -> Result<Snapshot<'_>, Damage> {
    let input = Kind::Snapshot.body(file)?;
    let reader = &mut Reader { file, input, checksum: Adler32::new(), summed: 0 };
    let sessions = reader.read("its sessions cannot be read", |input| {
        input.list(|session| Ok((session.long()?, session.int()?)))
    })?;
    let acls = reader.read("its ACLs cannot be read", |input| {
        input.list(|entry| Ok((entry.long()?, entry.acl()?.into())))
    })?;
    let acls = HashMap::from_iter(acls.into_iter().chain([(OPEN_ACL, Grant::open().into())]));
    let mut outcome = Ok(());
    let nodes = std::iter::from_fn(|| {
        let node = reader.read("a node cannot be read", |input| node(input, &acls));
        node.map_err(|damage| outcome = Err(damage)).ok()?
    });
    let tree = DataTree::new(BTreeMap::from_iter(sessions), nodes);
    outcome?;
    reader.seal()?;

    let mut snapshot = Snapshot { tree, reached: 0, digest: None };
    while !reader.input.0.is_empty() {
        let is_last_zxid = reader.input.0.len() == 8 + SEAL;
        let (zxid, sum) = reader.read("its ending cannot be read", |input| {
            Ok((input.long()?, if is_last_zxid { None } else { digest::read(input)? }))
        })?;
        reader.seal()?;
        snapshot.reached = snapshot.reached.max(zxid);
        // A server that has played nothing yet gives zeros.
        snapshot.digest = sum.filter(|_| zxid > 0).map(|sum| (zxid, sum)).or(snapshot.digest);
    }
    Ok(snapshot)
}

/// Writes a snapshot with nothing after its first seal, which is the one form that every release
/// reads whatever its settings.
pub(super) struct Writer<W> {
    file: W,
    buffer: Vec<u8>,
    checksum: Adler32,
}

impl<W: Write> Writer<W> {
    /// Takes each session's timeout in milliseconds, and each ACL's number.
    pub(super) fn new(
        file: W,
        sessions: &BTreeMap<i64, i32>,
        acls: &BTreeMap<Vec<Grant>, i64>,
    ) -> Self {
        let mut buffer = Vec::new();
        Kind::Snapshot.put_header(&mut buffer);
        buffer.list(sessions, |out, (id, timeout)| out.long(*id).int(*timeout));
        buffer.list(acls, |out, (acl, number)| out.long(*number).acl(acl));
        Self { file, buffer, checksum: Adler32::new() }
    }

    pub(super) fn node(
        &mut self,
        path: &str,
        data: Option<&[u8]>,
        acl: i64,
        stat: &StoredStat,
    ) -> io::Result<()> {
        let out = self.buffer.text(path.trim_end_matches('/')).buffer(data).long(acl);
        out.long(stat.czxid).long(stat.mzxid).long(stat.ctime).long(stat.mtime);
        out.int(stat.version).int(stat.creates).int(stat.aversion);
        out.long(stat.owner).long(stat.pzxid);
        if self.buffer.len() >= BUFFER { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checksum.write_slice(&self.buffer);
        self.file.write_all(&self.buffer).map(|()| self.buffer.clear())
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.buffer.extend_from_slice(END);
        self.flush()?;
        self.buffer.long(self.checksum.checksum().into()).extend_from_slice(END);
        self.flush()
    }
}
