//! A backup, as a file and as a pipe.

#![no_main]

use std::io::Cursor;

use milonga_control::Archive;
use milonga_protocol::wire::Offset;

const MAGIC: &[u8] = b"milonga backup";
/// The size of a header, and of a trailer.
const SUMMARY: usize = 104;
/// Where those hold the backup's length.
const LENGTH_AT: usize = 64;

fn read(backup: &[u8]) {
    if let Ok(mut file) = Archive::open(Cursor::new(backup)) {
        let _ = file.skip_to_end();
    }
    let Ok(mut pipe) = Archive::open(backup) else { return };
    let mut end = Offset(0);
    loop {
        match pipe.next_batch() {
            Ok(Some(batch)) => {
                assert!(batch.is_well_formed());
                for (offset, entry) in batch.entries() {
                    assert!(offset >= end && entry.verify(offset).is_ok());
                    end = offset.next();
                }
            }
            Ok(None) => return assert!(end <= pipe.manifest().end),
            Err(_) => return,
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    for format in [1_u16, 2] {
        let mut backup = [MAGIC, &format.to_le_bytes(), bytes].concat();
        if backup.len() < SUMMARY {
            return;
        }
        let mut counts_at = 0;
        if format == 2 {
            counts_at = backup.len();
            backup.extend_from_within(..SUMMARY);
        }
        let length = (backup.len() as u64).to_le_bytes();
        backup[counts_at + LENGTH_AT..][..length.len()].copy_from_slice(&length);
        read(&backup);
    }
});
