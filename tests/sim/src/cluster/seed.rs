//! One number, and all the randomness that follows from it.

use std::fmt::Display;

use fastrand::Rng;

#[derive(Clone, Copy)]
pub(crate) struct Seed(pub(crate) u64);

impl Seed {
    /// The stream of one source of randomness. Each has its own, so that one more draw here
    /// changes nothing there, and old seeds stay useful.
    pub(crate) fn rng(self, source: impl Display) -> Rng {
        let source = crc32fast::hash(source.to_string().as_bytes());
        Rng::with_seed(Rng::with_seed(self.0).u64(..) ^ u64::from(source)).fork()
    }
}

/// One of some choices. Repeat a choice to make it likelier.
pub(crate) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
