//! Bringing entries into the processor's cache ahead of their use.
//!
//! A lookup waits for its leaf, and then for its entry. The lines of each are asked for together, and
//! so are those of several keys, so that their cache misses overlap.

use prefetch_index::prefetch_index;
use smallvec::SmallVec;

use super::Tree;
use super::node::Subtree;
use crate::value::Key;

/// A smaller tree stays in the cache.
const LEAST_KEYS: usize = 4096;
const AT_ONCE: usize = 64;
const LINE: usize = 64;
/// The processor fetches the rest of a longer entry by itself, as it is copied.
const MOST_LINES: usize = 4;

/// Asks for the first lines of `items`, and waits for none.
#[inline]
pub(super) fn fetch<T>(items: &[T]) {
    let step = LINE / size_of::<T>();
    for line in 0..MOST_LINES {
        prefetch_index(items, (line * step).min(items.len().saturating_sub(1)));
    }
}

impl Tree {
    pub(crate) fn prefetch(&self, keys: &[&[u8]]) {
        if self.len >= LEAST_KEYS {
            self.leaves_of(keys, &mut SmallVec::new());
        }
    }

    /// Gives `visit` the value of each key in turn.
    pub(crate) fn get_each<E>(
        &self,
        keys: &[Key],
        mut visit: impl FnMut(Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut leaves = SmallVec::new();
        for keys in keys.chunks(AT_ONCE) {
            self.leaves_of(keys, &mut leaves);
            for (leaf, key) in leaves.iter().zip(keys) {
                visit(leaf.leaf_of(key.as_ref()).get(key.as_ref()))?;
            }
        }
        Ok(())
    }

    /// Finds the leaf of each key, and asks for its entry. They go down together, a level at a time.
    fn leaves_of<'a>(
        &'a self,
        keys: &[impl AsRef<[u8]>],
        leaves: &mut SmallVec<[&'a Subtree; AT_ONCE]>,
    ) {
        leaves.clear();
        leaves.resize(keys.len(), &self.root);
        loop {
            let mut has_descended = false;
            for (node, key) in leaves.iter_mut().zip(keys) {
                match node {
                    Subtree::Leaf(leaf) => leaf.prefetch_entry(key.as_ref()),
                    Subtree::Branch(branch) => {
                        (*node, has_descended) =
                            (&branch.children[branch.route(key.as_ref())], true);
                        node.prefetch();
                    }
                }
            }
            if !has_descended {
                return;
            }
        }
    }
}

impl Subtree {
    #[inline]
    fn prefetch(&self) {
        match self {
            Self::Leaf(leaf) => leaf.prefetch(),
            Self::Branch(branch) => branch.prefetch(),
        }
    }
}
