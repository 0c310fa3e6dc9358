//! The levels of the tree. A write copies the nodes on its path that a clone still shares.

// It has no weak count, so finding that a node is not shared is a plain load.
use triomphe::Arc;

use super::floors::Floors;
use super::leaf::Leaf;
use super::order_cache::OrderCache;
use crate::value::Key;

/// A branch splits past this many children.
const FANOUT: usize = 64;

#[derive(Clone)]
pub(super) enum Subtree {
    Leaf(Arc<Leaf>),
    Branch(Arc<Branch>),
}

#[derive(Clone)]
pub(super) struct Branch {
    /// The least key that each child but the first can have.
    floors: Floors,
    pub(super) children: Vec<Subtree>,
    pub(super) checked: OrderCache,
}

impl Branch {
    /// Which child has the key's place.
    pub(super) fn route(&self, key: &[u8]) -> usize {
        self.floors.rank(key)
    }

    /// Drops the child at `index` if it is empty, or joins it to a neighbour if both are small.
    fn tidy(&mut self, index: usize) {
        if self.children[index].is_empty() {
            self.children.remove(index);
            if !self.children.is_empty() {
                self.floors.edit(|floors| floors.remove(index.saturating_sub(1)));
            }
            return;
        }
        for first in index.saturating_sub(1)..=index {
            if let [Subtree::Leaf(left), Subtree::Leaf(right), ..] = &mut self.children[first..]
                && left.fits_with(right)
            {
                Arc::make_mut(left).extend(right, 0..right.len());
                self.children.remove(first + 1);
                self.floors.edit(|floors| floors.remove(first));
                return;
            }
        }
    }
}

impl Default for Subtree {
    fn default() -> Self {
        Self::Leaf(Arc::default())
    }
}

impl Subtree {
    pub(super) fn parent(first: Self, floor: Key, second: Self) -> Self {
        Self::Branch(Arc::new(Branch {
            floors: Floors::new(vec![floor]),
            children: vec![first, second],
            checked: OrderCache::default(),
        }))
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(leaf) => leaf.len() == 0,
            Self::Branch(branch) => branch.children.is_empty(),
        }
    }

    pub(super) fn leaf_of(&self, key: &[u8]) -> &Leaf {
        let mut node = self;
        loop {
            match node {
                Self::Leaf(leaf) => return leaf,
                Self::Branch(branch) => node = &branch.children[branch.route(key)],
            }
        }
    }

    /// Gives the length of the value that the key had, and the node's later half if it split.
    pub(super) fn insert(
        &mut self,
        key: &[u8],
        value: &[u8],
    ) -> (Option<usize>, Option<(Key, Self)>) {
        match self {
            Self::Leaf(leaf) => {
                let leaf = Arc::make_mut(leaf);
                let old = leaf.insert(key, value);
                let later = leaf.split();
                (old, later.map(|later| (later.key(0).into(), Self::Leaf(Arc::new(later)))))
            }
            Self::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let index = branch.route(key);
                let (old, split) = branch.children[index].insert(key, value);
                if old.is_none() {
                    branch.checked = OrderCache::default();
                }
                if let Some((floor, child)) = split {
                    branch.floors.edit(|floors| floors.insert(index, floor));
                    branch.children.insert(index + 1, child);
                }
                let later = (branch.children.len() > FANOUT).then(|| {
                    let children = branch.children.split_off(FANOUT / 2);
                    let mut floors = branch.floors.edit(|floors| floors.split_off(FANOUT / 2 - 1));
                    let (floor, floors) = (floors.remove(0), Floors::new(floors));
                    (
                        floor,
                        Self::Branch(Arc::new(Branch {
                            floors,
                            children,
                            checked: OrderCache::default(),
                        })),
                    )
                });
                (old, later)
            }
        }
    }

    /// Gives the length of the value that the key had.
    pub(super) fn remove(&mut self, key: &[u8]) -> Option<usize> {
        match self {
            Self::Leaf(leaf) => leaf.find(key).map(|at| Arc::make_mut(leaf).remove(at)),
            Self::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let index = branch.route(key);
                let old = branch.children[index].remove(key);
                if old.is_some() {
                    branch.checked = OrderCache::default();
                    branch.tidy(index);
                }
                old
            }
        }
    }
}
