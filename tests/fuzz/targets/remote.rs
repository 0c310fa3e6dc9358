//! Remote reads: a host's reply, loaded into a view, and a request, answered from that view.

#![no_main]

use milonga_objects::{Columns, LogMap, Map, Set, fuzzing};

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| {
    let (reply, request) = input;
    fuzzing::read_remotely::<Map<u8, u8>>(reply, request);
    fuzzing::read_remotely::<LogMap<u8, u8>>(reply, request);
    fuzzing::read_remotely::<Set<u8>>(reply, request);
    fuzzing::read_remotely::<Columns>(reply, request);
});
