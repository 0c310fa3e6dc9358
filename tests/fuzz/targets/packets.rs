//! A ZooKeeper client's packets.

#![no_main]

libfuzzer_sys::fuzz_target!(|packets: Vec<&[u8]>| milonga_zookeeper::fuzzing::converse(&packets));
