use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use milonga_server::reactor::{BLOCK, Buffer, Drive, DriveError, DriveIo, Medium};
use tempfile::{NamedTempFile, TempPath};

use crate::running::{Event, PATIENCE, Running, Script};

/// A file of zeroed blocks. It is beside the build, because `/tmp` may refuse O_DIRECT.
fn file(blocks: usize) -> TempPath {
    let path = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_temp_path();
    open(&path).allocate((blocks * BLOCK) as u64).unwrap();
    path
}

fn open(path: &TempPath) -> Drive {
    Drive::open(path, Duration::ZERO).unwrap()
}

fn io(drive: usize, block: usize, write: bool, buffer: Buffer) -> DriveIo {
    DriveIo { drive, position: (block * BLOCK) as u64, write, buffer, tag: block as u64 }
}

/// Submits all at once, and gives the results in the order of their tags.
fn perform(drives: Vec<Drive>, mut ios: Vec<DriveIo>) -> Vec<(DriveIo, io::Result<()>)> {
    let (count, (complete, completed)) = (ios.len(), mpsc::channel());
    let service = Script::<()>::new(move |host, event| match event {
        Event::Completed(io, result) => complete.send((io, result)).unwrap(),
        _ => ios.drain(..).for_each(|io| host.submit(io)),
    });
    let _running = Running::start(drives, vec![service]);
    let mut results: Vec<_> =
        (0..count).map(|_| completed.recv_timeout(PATIENCE).unwrap()).collect();
    results.sort_by_key(|(io, _)| io.tag);
    results
}

#[test]
fn writes_land_where_they_were_aimed() {
    let (untouched, path) = (file(4), file(4));
    let drives = || vec![open(&untouched), open(&path)];
    let writes =
        [(1, b"one"), (3, b"two")].map(|(at, text)| io(1, at, true, Buffer::copy_of(text)));
    assert!(perform(drives(), writes.into()).iter().all(|(_, result)| result.is_ok()));

    let mut expected = vec![0; 4 * BLOCK];
    assert!(std::fs::read(&untouched).unwrap() == expected);
    expected[BLOCK..][..3].copy_from_slice(b"one");
    expected[3 * BLOCK..][..3].copy_from_slice(b"two");
    assert!(std::fs::read(&path).unwrap() == expected);
}

#[test]
fn more_reads_than_the_ring_holds_all_complete() {
    const READS: usize = 6000;
    let path = file(2);
    let drive = open(&path);
    drive.write(BLOCK as u64, &Buffer::copy_of(&[1; BLOCK])).unwrap();
    let reads = (0..READS).map(|n| io(0, n % 2, false, Buffer::copy_of(&[9; BLOCK]))).collect();
    for (io, result) in perform(vec![drive], reads) {
        result.unwrap();
        assert!(*io.buffer == [io.tag as u8; BLOCK]);
    }
}

#[test]
fn a_paced_drive_does_every_write_and_ends_none_early() {
    let path = file(4);
    let forty_blocks_a_second = format!("{},1,1,0,0", 40 * BLOCK).parse().ok();
    let (drive, start) = (open(&path).paced(forty_blocks_a_second), Instant::now());
    let writes = (0..4).map(|at| io(0, at, true, Buffer::copy_of(&[7; BLOCK]))).collect();
    assert!(perform(vec![drive], writes).iter().all(|(_, result)| result.is_ok()));
    assert!(start.elapsed() >= Duration::from_millis(100));
    assert!(std::fs::read(&path).unwrap() == [7; 4 * BLOCK]);
}

#[test]
fn a_read_past_the_end_is_a_failure() {
    let path = file(2);
    assert!(open(&path).read(BLOCK as u64, &mut Buffer::zeroed(2 * BLOCK)).is_err());
    let reads = (0..3).map(|block| io(0, block, false, Buffer::zeroed(2 * BLOCK))).collect();
    let results = perform(vec![open(&path)], reads).into_iter();
    let errors: Vec<_> = results.map(|(_, result)| result.err().map(|e| e.to_string())).collect();
    let moved = |count| Some(format!("moved {count} of 8192 bytes"));
    assert_eq!(errors, [None, moved(4096), moved(0)]);
}

#[test]
fn a_drive_opened_to_read_cannot_be_written() {
    let path = file(1);
    let drive = Drive::open_read_only(&path).unwrap();
    let results = perform(vec![drive], vec![io(0, 0, true, Buffer::copy_of(b"x"))]);
    assert!(results[0].1.is_err());
    assert!(std::fs::read(&path).unwrap() == [0; BLOCK]);
}

#[test]
fn a_drive_has_one_owner_and_the_next_can_wait() {
    let path = file(1);
    let owner = open(&path);
    assert!(matches!(Drive::open(&path, Duration::from_millis(10)), Err(DriveError::Busy)));
    assert!(matches!(Drive::open_read_only(&path), Err(DriveError::Busy)));
    thread::scope(|scope| {
        let next = scope.spawn(|| Drive::open(&path, PATIENCE));
        drop(owner);
        assert_eq!(next.join().unwrap().unwrap().size(), BLOCK as u64);
    });
}

#[test]
fn a_directory_is_not_a_drive() {
    let opened = Drive::open(env!("CARGO_TARGET_TMPDIR").as_ref(), Duration::ZERO);
    assert!(matches!(opened, Err(DriveError::NotADrive)));
}

#[test]
fn buffers_are_whole_aligned_blocks() {
    for (len, blocks) in [(0, 0), (1, 1), (BLOCK, 1), (BLOCK + 1, 2), (4 << 20, 1024)] {
        let buffer = Buffer::zeroed(len);
        assert_eq!((buffer.as_ptr().addr() % BLOCK, buffer.len()), (0, blocks * BLOCK));
        assert!(buffer.iter().all(|&byte| byte == 0));
    }
    let mut buffer = Buffer::copy_of(&[7; 2 * BLOCK]);
    buffer.resize(1);
    assert_eq!(buffer.len(), BLOCK);
    buffer.resize(buffer.capacity());
    assert!(*buffer == [7; 2 * BLOCK]);
}
