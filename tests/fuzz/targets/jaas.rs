//! JAAS files, and the other text of a site's authentication.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| milonga_zookeeper::auth::fuzz_text(text));
