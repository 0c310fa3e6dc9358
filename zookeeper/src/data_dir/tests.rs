//! Files that no test can make a real server write. `tests/cluster/zookeeper` has those of one.

use std::collections::BTreeMap;
use std::fs;
use std::hash::BuildHasher;
use std::io::Write;

use flate2::write::GzEncoder;
use milonga_objects::namespace::server::NamespaceView;
use milonga_objects::namespace::{Grant, Identity, Lifetime, Rights, parent};
use tempfile::TempDir;

use super::compression::{Compression, SNAPPY_MAGIC};
use super::files::{Entry, HEADER};
use super::forgery::{log, seal};
use super::snapshot::Writer;
use super::tree::{DataNode, DataTree, StoredStat};
use super::txn::CREATE_SESSION;
use super::*;
use crate::protocol::{Put, op};

const EPOCH: i64 = 1 << 32;

fn txn(zxid: i64, session: i64, code: i32, body: &[u8]) -> Vec<u8> {
    let mut txn = Vec::new();
    txn.long(session).int(0).long(zxid).long(1000 + zxid).int(code).extend_from_slice(body);
    txn
}

fn body(put: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Vec<u8> {
    put(&mut Vec::new()).clone()
}

fn creation(path: &str, acl: &[Grant], is_ephemeral: bool, parent_creates: i32) -> Vec<u8> {
    body(|out| out.text(path).text("data").acl(acl).flag(is_ephemeral).int(parent_creates))
}

/// The transactions that create `/n1`, `/n2` and so on, each named for its zxid.
fn creations(zxids: impl IntoIterator<Item = i64>) -> Vec<Vec<u8>> {
    let create = |zxid| creation(&format!("/n{zxid:x}"), &Grant::open(), false, -1);
    zxids.into_iter().map(|zxid| txn(zxid, 1, op::CREATE, &create(zxid))).collect()
}

/// A snapshot of the root and these children, each with its owner.
fn snapshot_of(sessions: &[i64], children: &[(&str, i64)]) -> Vec<u8> {
    let (mut file, sessions) = (Vec::new(), sessions.iter().map(|id| (*id, 4000)).collect());
    let mut writer = Writer::new(&mut file, &sessions, &BTreeMap::new());
    for (path, owner) in [("/", 0)].iter().chain(children) {
        writer
            .node(path, None, -1, &StoredStat { owner: *owner, ..StoredStat::default() })
            .unwrap();
    }
    writer.finish().unwrap();
    file
}

fn empty() -> Vec<u8> {
    snapshot_of(&[], &[])
}

fn in_memory(zxid: i64, snapshot: Vec<u8>, log: Vec<u8>) -> Files {
    let entry =
        |name: &str, zxid| Entry { path: name.into(), zxid, compression: Compression::None };
    let (snapshot, log) = ((entry("snapshot", zxid), snapshot), txn_log::trim(log));
    let logs = vec![(entry("log", 1), log)];
    Files { snapshot, unfinished: None, logs, epoch: 0 }
}

/// The last zxid and the warnings of a directory with these files, or why it is refused.
fn outcome(files: &[(&str, &[u8])]) -> String {
    let directory = TempDir::new().unwrap();
    files.iter().for_each(|(name, file)| fs::write(directory.path().join(name), file).unwrap());
    let replay = || {
        let files = Files::read(&Directories { data: directory.path().into(), logs: None }, false)?;
        let database = files.replay(true)?;
        let warnings = String::from_iter(database.warnings.iter().map(|it| format!("; {it}")));
        Ok(format!("{:#x}{warnings}", database.zxid))
    };
    let said = replay().unwrap_or_else(|error: Error| error.to_string());
    said.replace(&format!("{}/", directory.path().display()), "")
}

/// A server that makes up its own requests, on a few paths and sessions so that they collide.
struct Server {
    seed: u64,
    draws: u64,
    txns: Vec<Vec<u8>>,
}

impl Server {
    fn below(&mut self, bound: usize) -> usize {
        self.draws += 1;
        foldhash::quality::FixedState::with_seed(self.seed).hash_one(self.draws) as usize % bound
    }

    fn files(&self) -> Files {
        in_memory(0, empty(), log(&self.txns))
    }

    fn acl(&mut self) -> Vec<Grant> {
        vec![Grant { rights: Rights(self.below(32) as i32), to: Identity::anyone() }]
    }

    /// A step that this tree allows, or else the error that is logged in its place.
    fn step(&mut self, tree: &DataTree<'_>) -> (i32, Vec<u8>) {
        let path = ["/a", "/b", "/a/a", "/a/b", "/b/a", "/a/a/a"][self.below(6)];
        let stat = |path| tree.nodes().find(|node| node.path == path).map(|node| node.stat);
        let is_leaf = tree.nodes().all(|node| parent(node.path) != path);
        match (stat(path), stat(parent(path)), self.below(4)) {
            (None, Some(parent), choice) if parent.owner == 0 => {
                (op::CREATE, creation(path, &self.acl(), choice == 0, parent.creates + 1))
            }
            (Some(stat), _, 0) => {
                (op::SET_DATA, body(|out| out.text(path).buffer(None).int(stat.version + 1)))
            }
            (Some(stat), _, 1) => {
                (op::SET_ACL, body(|out| out.text(path).acl(&self.acl()).int(stat.aversion + 1)))
            }
            (Some(_), ..) if is_leaf => (op::DELETE, body(|out| out.text(path))),
            _ => (op::ERROR, body(|out| out.int(-101))),
        }
    }

    fn work(&mut self, most: usize) {
        for _ in 0..self.below(most + 1) {
            let (files, session) = (self.files(), 1 + self.below(2) as i64);
            let tree = files.replay(true).unwrap().tree;
            let (code, body) = match self.below(10) {
                _ if !tree.sessions.contains_key(&session) => {
                    (CREATE_SESSION, body(|out| out.int(4000)))
                }
                0 => {
                    let owned = tree.nodes().filter(|node| node.stat.owner == session);
                    (op::CLOSE_SESSION, body(|out| out.list(owned, |out, it| out.text(it.path))))
                }
                1 | 2 => {
                    let steps = [(op::CHECK, body(|out| out.text("/").int(0))), self.step(&tree)];
                    let steps = body(|out| {
                        out.list(&steps, |out, (code, step)| out.int(*code).buffer(Some(step)))
                    });
                    (op::MULTI, steps)
                }
                _ => self.step(&tree),
            };
            self.txns.push(txn(self.txns.len() as i64 + 1, session, code, &body));
        }
    }

    /// Takes a snapshot as ZooKeeper does, and works on between any two of its parts.
    fn fuzzy_snapshot(&mut self) -> Vec<u8> {
        let sessions = self.files().replay(true).unwrap().tree.sessions;
        self.work(2);
        let mut acls = BTreeMap::new();
        for node in self.files().replay(true).unwrap().tree.nodes() {
            let acl = node.acl.as_deref().unwrap();
            acls.insert(acl.to_vec(), acl[0].rights.0.into());
        }
        let (mut file, mut unvisited) = (Vec::new(), vec!["/".to_owned()]);
        let mut writer = Writer::new(&mut file, &sessions, &acls);
        while let Some(path) = unvisited.pop() {
            self.work(8);
            let files = self.files();
            for DataNode { path: other, data, acl, stat } in
                files.replay(true).unwrap().tree.nodes()
            {
                if *other == path {
                    let acl = acl.as_deref().unwrap()[0].rights.0.into();
                    writer.node(other, *data, acl, stat).unwrap();
                } else if parent(other) == path {
                    unvisited.push((*other).into());
                }
            }
        }
        writer.finish().unwrap();
        file
    }
}

#[test]
fn a_fuzzy_snapshot_and_its_log_give_the_tree_that_the_log_alone_does() {
    for seed in 0..100 {
        let mut server = Server { seed, draws: 0, txns: Vec::new() };
        server.work(30);
        let (start, snapshot) = (server.txns.len() as i64, server.fuzzy_snapshot());
        let files = [server.files(), in_memory(start, snapshot, log(&server.txns))];
        let [whole, fuzzy] = files.each_ref().map(|files| files.replay(true).unwrap().tree);
        assert_eq!(Vec::from_iter(whole.nodes()), Vec::from_iter(fuzzy.nodes()), "seed {seed}");
        assert_eq!(whole.sessions, fuzzy.sessions, "seed {seed}");
    }
}

#[test]
fn a_log_may_be_torn_at_any_byte_of_its_last_record_and_damaged_at_none_before() {
    let (whole, earlier) = (log(&creations(1..=3)), log(&creations(1..=2)).len());
    let replay = |log: Vec<u8>| {
        in_memory(0, empty(), log).replay(true).map(|database| (database.zxid, database.warnings))
    };
    // The first bytes of a record are zeros anyway.
    for cut in earlier + 5..whole.len() {
        for padding in [0, 4096] {
            let torn = [&whole[..cut], &vec![0; padding]].concat();
            assert_eq!(replay(torn).unwrap(), (2, vec![Warning::Torn("log".into(), earlier)]));
        }
    }
    for cut in 0..=HEADER {
        assert_eq!(replay(whole[..cut].into()).unwrap(), (0, vec![]));
    }
    let second = log(&creations(1..=1)).len();
    for at in HEADER..earlier {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        let record = if at < second { HEADER } else { second };
        let said = replay(damaged).unwrap_err().to_string();
        assert!(said.starts_with(&format!("log is damaged at byte {record}: ")), "{at}: {said}");
    }
    let mut damaged = whole.clone();
    damaged[whole.len() - 10] ^= 1;
    assert!(replay(damaged).unwrap_err().to_string().contains("does not match its checksum"));
}

#[test]
fn damage_to_any_byte_of_a_snapshot_is_refused() {
    let mut whole = snapshot_of(&[5], &[("/e", 5)]);
    seal(whole.long(0).int(digest::VERSION).long(0));
    seal(whole.long(0));
    assert_eq!(in_memory(0, whole.clone(), Vec::new()).replay(true).unwrap().nodes().count(), 2);
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        let error = in_memory(0, damaged, Vec::new()).replay(true).err();
        assert!(matches!(error, Some(Error::Damaged(..))), "{at}: {error:?}");
    }
}

#[test]
fn the_logs_must_have_every_zxid_from_the_snapshot_on() {
    let with_logs = |snapshot, logs: &[(&str, &[i64])]| {
        let logs =
            Vec::from_iter(logs.iter().map(|(name, it)| (*name, log(&creations(it.to_vec())))));
        let (empty, logs) = (empty(), logs.iter().map(|(name, file)| (*name, &file[..])));
        outcome(&Vec::from_iter(logs.chain([(snapshot, &empty[..]), ("log.9.bak", b"junk")])))
    };
    let next = [3 * EPOCH + 1, 3 * EPOCH + 2];
    let logs = [("log.1", &[9][..]), ("log.2", &[2, 3, 4]), ("log.300000001", &next)];
    assert_eq!(with_logs("snapshot.3", &logs), "0x300000002");
    assert_eq!(with_logs("snapshot.300000000", &logs), "0x300000002");
    assert_eq!(with_logs("snapshot.400000000", &logs), "0x400000000");
    let said = with_logs("snapshot.0", &logs[1..]);
    assert_eq!(said, "log.2 has zxid 0x2 at byte 16, which does not follow 0x0");
    let said = with_logs("snapshot.0", &[("log.1", &[1, 2]), ("log.4", &[4])]);
    assert_eq!(said, "log.4 has zxid 0x4 at byte 16, which does not follow 0x2");
    let said = with_logs("snapshot.0", &[("log.1", &[1]), ("log.300000002", &next[1..])]);
    assert!(said.ends_with("which does not follow 0x1"), "{said}");
    assert!(with_logs("snapshot.0", &[("log.1", &[1, 2, 1])]).ends_with("does not follow 0x2"));
    for snapshot in ["snapshot.0", "snapshot.100000007"] {
        assert!(with_logs(snapshot, &[]).ends_with("has no transaction log"));
    }
    assert_eq!(with_logs("snapshot.100000000", &[]), "0x100000000");
    let elected = outcome(&[("snapshot.100000000", &empty()), ("currentEpoch", b"1")]);
    assert!(elected.ends_with("has no transaction log"));
    assert!(with_logs("other", &logs).contains("has no whole snapshot"));

    let (mut fuzzy, log) = (empty(), log(&creations(1..=2)));
    let said = outcome(&[("snapshot.0", &fuzzy), ("log.1", &log), ("currentEpoch", b"7\r\n")]);
    assert_eq!(said, "0x700000000");
    seal(fuzzy.long(3).int(digest::VERSION).long(0));
    let said = outcome(&[("snapshot.1", &fuzzy), ("log.1", &log)]);
    assert_eq!(said, "snapshot.1 needs the logs up to zxid 0x3, and they end at 0x2");
}

#[test]
fn an_unfinished_snapshot_gives_way_to_an_earlier_one_and_a_damaged_one_does_not() {
    let (plain, log) = (snapshot_of(&[], &[("/a", 0), ("/b", 0)]), log(&creations(1..=2)));
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    let mut snappy = SNAPPY_MAGIC.to_vec();
    snappy.int(1).int(1);
    for block in plain.chunks(100) {
        snappy.buffer(Some(&snap::raw::Encoder::new().compress_vec(block).unwrap()));
    }
    for (ending, mut file) in [("", plain), (".gz", gzip.finish().unwrap()), (".snappy", snappy)] {
        let with = |zxid: i64, file: &[u8]| {
            let name = format!("snapshot.{zxid}{ending}");
            outcome(&[("snapshot.0", &empty()), ("log.1", &log), (&name, file)])
        };
        assert_eq!(with(2, &file), "0x2");
        for cut in [0, 3, file.len() / 2, file.len() - 1] {
            let said = with(2, &file[..cut]);
            assert!(said.starts_with(&format!("0x2; snapshot.2{ending} was never")), "{said}");
            assert!(with(3, &file[..cut]).contains("needs the logs up to zxid 0x3"));
        }
        file[0] ^= 1;
        assert!(with(2, &file).starts_with(&format!("snapshot.2{ending} is damaged at byte 0")));
    }
}

#[test]
fn a_close_takes_its_nodes_along_in_each_of_its_forms() {
    let snapshot = snapshot_of(&[5, 6], &[("/abc", 5), ("/other", 6)]);
    let list = body(|out| out.list(["/abc"], Put::text));
    let digest = body(|out| out.int(digest::VERSION).long(7));
    for form in [&[][..], &list, &digest, &[&list[..], &digest].concat()] {
        let files = in_memory(0, snapshot.clone(), log(&[txn(1, 5, op::CLOSE_SESSION, form)]));
        let database = files.replay(false).unwrap();
        assert_eq!(Vec::from_iter(database.nodes().map(|node| node.path)), ["/", "/other"]);
        assert_eq!((database.sessions("/").len(), database.warnings), (1, vec![]));
        assert_eq!(matches!(files.replay(true), Err(Error::Digest(1))), form.ends_with(&digest));
    }
}

#[test]
fn no_session_goes_on_without_one_of_its_nodes() {
    let owners = [("/a", 0), ("/a/5", 5), ("/a/6", 6), ("/6", 6), ("/7", 7)];
    let files = in_memory(0, snapshot_of(&[5, 6, 7, 8], &owners), Vec::new());
    let sessions = files.replay(true).unwrap().sessions("/a");
    let go_on = Vec::from_iter(sessions.iter().map(|it| (it.id.0, it.password.is_some())));
    assert_eq!(go_on, [(5, true), (6, false), (8, true)]);
}

#[test]
fn an_owner_is_a_session_before_it_is_anything_else() {
    let (ttl, early_ttl, session) = (owner::of_ttl(9), i64::MIN + 8, owner::of_ttl(7));
    let owners =
        [("/a", owner::CONTAINER), ("/b", ttl), ("/c", early_ttl), ("/d", session), ("/e", 3)];
    let files = in_memory(0, snapshot_of(&[session], &owners), Vec::new());
    let database = files.replay(true).unwrap();
    let ttls = [9, 8].map(|millis| Lifetime::Ttl { millis });
    let expected =
        [Lifetime::Persistent, Lifetime::Container, ttls[0], ttls[1], Lifetime::Ephemeral];
    assert_eq!(Vec::from_iter(database.nodes().map(|node| node.lifetime)), expected);
    assert_eq!(database.warnings, [Warning::Orphans(1)]);
}

#[test]
fn an_export_mixes_with_no_data_and_clears_what_a_killed_one_left() {
    let directory = TempDir::new().unwrap();
    let (data, folder) = (directory.path(), directory.path().join("version-2"));
    fs::create_dir(&folder).unwrap();
    for harmless in [data.join("myid"), folder.join(".export-killed")] {
        fs::write(harmless, "1").unwrap();
    }
    for other in [data.join("log.1"), folder.join("acceptedEpoch")] {
        fs::write(&other, "1").unwrap();
        assert!(matches!(export::check_vacant(data), Err(Error::Occupied(path)) if path == other));
        fs::remove_file(other).unwrap();
    }
    export::check_vacant(data).unwrap();
    let report = export::store(&NamespaceView::default(), &folder).unwrap();
    assert_eq!(files::paths(&folder).unwrap(), [folder.join("snapshot.100000000")]);
    assert!(report.nodes == 4 && export::check_vacant(&folder).is_err());
}
