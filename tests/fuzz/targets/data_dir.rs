//! ZooKeeper's snapshot and transaction log.

#![no_main]

libfuzzer_sys::fuzz_target!(|files: (&[u8], &[u8])| milonga_zookeeper::data_dir::fuzz(
    files.0, files.1
));
