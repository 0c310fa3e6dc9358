//! The runtime's records, played into a view.

#![no_main]

use milonga_objects::{fuzzing, namespace};

libfuzzer_sys::fuzz_target!(|input: (&[u8], Vec<&[u8]>)| {
    fuzzing::play::<namespace::server::NamespaceView>(input.0, &input.1);
    fuzzing::play::<fuzzing::ByteSum>(input.0, &input.1);
});
