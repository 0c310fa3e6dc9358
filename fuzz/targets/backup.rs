//! A backup's file.

#![no_main]

use std::io::Cursor;

use milonga_control::Archive;

/// The magic and the format.
const START: &[u8] = b"milonga backup\x01\x00";
/// Where the header holds the file's length.
const LENGTH_AT: usize = 64;

fn read(file: &[u8]) {
    let Ok(mut archive) = Archive::open(Cursor::new(file)) else { return };
    while let Ok(Some((offset, entry))) = archive.next_entry() {
        assert!(offset < archive.manifest().end);
        let _ = (entry.streams().count(), entry.open(offset));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    let mut file = [START, bytes].concat();
    let length = (file.len() as u64).to_le_bytes();
    if let Some(field) = file.get_mut(LENGTH_AT..LENGTH_AT + length.len()) {
        field.copy_from_slice(&length);
        read(&file);
    }
});
