//! Formatting and opening real files.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use milonga_node::{
    DriveOptions, FormatOptions, Geometry, OpenError, StorageNode, UnitError, format, inspect,
};
use milonga_protocol::wire::{ClusterId, UnitId};
use milonga_server::reactor::{Drive, DriveError};
use milonga_server::shell::ServerIdentity;
use tempfile::TempDir;

const CLUSTER: ClusterId = ClusterId::from_bytes([1; 16]);
const OPTIONS: FormatOptions = FormatOptions {
    cluster: CLUSTER,
    size: Some(Geometry::MIN_SHARD_BYTES),
    shards: 1,
    force: false,
    allow_volatile: false,
};

/// Two paths in a new folder. It is beside the build, since `/tmp` may refuse O_DIRECT.
fn scratch() -> (TempDir, [PathBuf; 2]) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let paths = ["a", "b"].map(|name| folder.path().join(name));
    (folder, paths)
}

#[track_caller]
fn assert_refused(path: &Path, options: FormatOptions, why: &str) {
    let message = format(path, &options).unwrap_err().to_string();
    assert!(message.contains(why) && message.contains(path.to_str().unwrap()), "{message}");
}

fn unit_on(path: &Path) -> UnitId {
    inspect(&Drive::open_read_only(path).unwrap()).unwrap().unit
}

fn open(paths: &[PathBuf]) -> Result<StorageNode, OpenError> {
    StorageNode::open(ServerIdentity::new(CLUSTER), paths, 1, 1 << 20, DriveOptions::default())
}

#[test]
fn format_creates_a_private_file_of_the_size_asked() {
    let (_folder, [path, _]) = scratch();
    let formatted = format(&path, &OPTIONS).unwrap();
    let metadata = path.metadata().unwrap();
    assert_eq!((Some(metadata.len()), metadata.permissions().mode() & 0o077), (OPTIONS.size, 0));
    assert_eq!(unit_on(&path), formatted.id);
}

#[test]
fn format_on_a_unit_is_refused_unless_forced_and_then_makes_a_new_one() {
    let (_folder, [path, _]) = scratch();
    let first = format(&path, &OPTIONS).unwrap().id;
    assert_refused(&path, OPTIONS, "holds data");
    assert_eq!(unit_on(&path), first);
    let second = format(&path, &FormatOptions { force: true, size: None, ..OPTIONS }).unwrap().id;
    assert_ne!(second, first);
    assert_eq!(unit_on(&path), second);
}

#[test]
fn format_on_a_file_with_other_data_is_refused_and_leaves_it_alone() {
    let (_folder, [path, _]) = scratch();
    for contents in [b"notes".to_vec(), [vec![0; 4096], vec![1; 2 << 20]].concat()] {
        fs::write(&path, &contents).unwrap();
        assert_refused(&path, OPTIONS, "holds data");
        assert!(fs::read(&path).unwrap() == contents);
    }
}

#[test]
fn a_signature_counts_as_data_and_is_erased_wherever_it_lives() {
    // The end is in the middle of a sector, where no direct write reaches.
    const SIZE: u64 = (100 << 20) + 700;
    let (_folder, [path, _]) = scratch();
    for (what, at) in [
        ("md 1.2", 4 << 10),
        ("LUKS2's second header", 4 << 20),
        ("btrfs's mirror", (64 << 20) + 64),
        ("Promise RAID", SIZE - 3087 * 512),
        ("ZFS's third label", SIZE - (512 << 10)),
        ("md 0.90", (100 << 20) - (64 << 10)),
        ("the last bytes", SIZE - 9),
    ] {
        let file = fs::File::options().read(true).write(true).create_new(true).open(&path).unwrap();
        file.set_len(SIZE).and_then(|()| file.write_all_at(b"signature", at)).unwrap();
        assert_refused(&path, FormatOptions { size: None, ..OPTIONS }, "holds data");
        format(&path, &FormatOptions { size: None, force: true, ..OPTIONS }).unwrap();
        let mut found = [1; 9];
        file.read_exact_at(&mut found, at).unwrap();
        assert_eq!(found, [0; 9], "{what}");
        fs::remove_file(&path).unwrap();
    }
}

#[test]
fn a_format_that_is_refused_creates_no_file() {
    let (_folder, [path, _]) = scratch();
    assert_refused(&path, FormatOptions { size: None, ..OPTIONS }, "does not exist");
    assert_refused(&path, FormatOptions { size: Some(1 << 20), ..OPTIONS }, "too small");
    assert_refused(&path, FormatOptions { shards: 2, ..OPTIONS }, "too small");
    assert_refused(&path, FormatOptions { shards: 0, ..OPTIONS }, "shards");
    assert!(!path.exists());
}

#[test]
fn a_drive_that_a_node_has_open_is_refused_to_all_others() {
    let (_folder, [path, spare]) = scratch();
    let unit = format(&path, &OPTIONS).unwrap().id;
    format(&spare, &OPTIONS).unwrap();
    let node = open(std::slice::from_ref(&path)).unwrap();
    assert_refused(&path, FormatOptions { force: true, ..OPTIONS }, "in use");
    assert!(matches!(Drive::open(&path, Duration::ZERO), Err(DriveError::Busy)));
    // Not even with another drive to serve does a second node start.
    let second = open(&[spare, path.clone()]);
    assert!(matches!(second, Err(OpenError::Drive { cause: DriveError::Busy, .. })));
    drop(node);
    assert_eq!(unit_on(&path), unit);
}

#[test]
fn two_copies_of_one_drive_are_refused() {
    let (_folder, paths) = scratch();
    format(&paths[0], &OPTIONS).unwrap();
    fs::copy(&paths[0], &paths[1]).unwrap();
    assert!(matches!(open(&paths), Err(OpenError::Duplicate(..))));
}

#[test]
fn a_foreign_drive_is_left_out_and_a_node_with_no_other_does_not_start() {
    let (_folder, paths) = scratch();
    format(&paths[0], &OPTIONS).unwrap();
    format(&paths[1], &FormatOptions { cluster: ClusterId::named("other"), ..OPTIONS }).unwrap();
    assert_eq!(open(&paths).unwrap().drives(), 1);
    assert!(matches!(open(&paths[1..]), Err(OpenError::Store { cause: UnitError::Foreign, .. })));
}
