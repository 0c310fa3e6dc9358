//! The packets of a ZooKeeper client's login.

#![no_main]

libfuzzer_sys::fuzz_target!(|packets: Vec<&[u8]>| milonga_zookeeper::auth::fuzz_packets(&packets));
