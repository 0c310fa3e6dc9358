//! A hash of all that a value shows to serde, by which values are compared.
//!
//! It asks nothing more of a type than `Serialize`, and needs no second copy of a large view.

use std::hash::{BuildHasher, Hasher};

use serde::Serialize;

use super::ser::{Collection, Done, Sink, TaggedEncoder};
use crate::Error;

/// Whether the order of a sequence counts. That of a map or a hash set never does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sequences {
    Ordered,
    Unordered,
}

/// Fails if the value nests more than `depth` levels.
pub(super) fn digest<T: Serialize + ?Sized>(
    value: &T,
    hashers: &impl BuildHasher,
    sequences: Sequences,
    depth: usize,
) -> Result<u64, Error> {
    let digest = Digest { hashers, sequences, hasher: hashers.build_hasher(), outer: Vec::new() };
    let mut encoder = TaggedEncoder::new(digest, depth);
    value.serialize(&mut encoder).map_err(|fault| Error::Encode(fault.to_string()))?;
    Ok(encoder.sink.hasher.finish())
}

struct Digest<'a, H: BuildHasher> {
    hashers: &'a H,
    sequences: Sequences,
    hasher: H::Hasher,
    /// For each unordered collection that is open: what came before it, and the sum of its items'
    /// hashes, which is the same in any order.
    outer: Vec<(H::Hasher, u64)>,
}

impl<H: BuildHasher> Digest<'_, H> {
    fn restart(&mut self) -> H::Hasher {
        std::mem::replace(&mut self.hasher, self.hashers.build_hasher())
    }
}

impl<H: BuildHasher> Sink for Digest<'_, H> {
    fn tag(&mut self, tag: u8) -> Done {
        self.hasher.write_u8(tag);
        Ok(())
    }

    fn word(&mut self, word: u64) -> Done {
        self.hasher.write_u64(word);
        Ok(())
    }

    fn bytes(&mut self, bytes: &[u8]) -> Done {
        self.hasher.write(bytes);
        Ok(())
    }

    /// The variants of an untagged enum may differ in nothing else.
    fn name(&mut self, name: &str) {
        self.hasher.write(name.as_bytes());
    }

    fn begin(&mut self, collection: Collection) -> bool {
        let is_unordered = match collection {
            Collection::Fields => false,
            Collection::Sequence => self.sequences == Sequences::Unordered,
            Collection::Unordered => true,
        };
        if is_unordered {
            let before = self.restart();
            self.outer.push((before, 0));
        }
        is_unordered
    }

    fn end_item(&mut self) {
        let item = self.restart().finish();
        let (_, sum) = self.outer.last_mut().expect("a collection has begun");
        *sum = sum.wrapping_add(item);
    }

    fn end(&mut self) {
        let (before, sum) = self.outer.pop().expect("a collection has begun");
        self.hasher = before;
        self.hasher.write_u64(sum);
    }
}
