//! The levels of the tree. A write copies the nodes on its path that a clone still shares.

use prefetch_index::prefetch_index;
// It has no weak count, so finding that a node is not shared is a plain load.
use triomphe::Arc;

use super::floors::Floors;
use super::leaf::Leaf;
use super::order_cache::OrderCache;
use crate::value::Key;

/// A branch splits past this many children.
pub(super) const FANOUT: usize = 64;

#[derive(Clone)]
pub(super) enum Subtree {
    Leaf(Arc<Leaf>),
    Branch(Arc<Branch>),
}

#[derive(Clone)]
#[repr(C)]
pub(super) struct Branch {
    pub(super) children: Vec<Subtree>,
    /// The least key that each child but the first can have.
    floors: Floors,
    pub(super) checked: OrderCache,
}

impl Branch {
    /// Which child has the key's place.
    #[inline]
    pub(super) fn route(&self, key: &[u8]) -> usize {
        self.floors.rank(key, |first| {
            [0, 4, 7].into_iter().for_each(|nth| prefetch_index(&self.children, first + nth));
        })
    }

    /// Asks for what every search of it reads.
    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch_index(std::slice::from_ref(&self.children), 0);
        self.floors.prefetch();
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
    pub(super) fn branch(floors: Vec<Key>, children: Vec<Self>) -> Self {
        let (floors, checked) = (Floors::new(floors), OrderCache::default());
        Self::Branch(Arc::new(Branch { children, floors, checked }))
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

    /// Gives the length of the value that the key had. The node may then be overfull.
    pub(super) fn insert(&mut self, key: &[u8], value: &[u8]) -> Option<usize> {
        let branch = match self {
            Self::Leaf(leaf) => return Arc::make_mut(leaf).insert(key, value),
            Self::Branch(branch) => Arc::make_mut(branch),
        };
        let index = branch.route(key);
        let old = branch.children[index].insert(key, value);
        if old.is_none() {
            branch.checked = OrderCache::default();
        }
        if branch.children[index].is_overfull() {
            let (floor, later) = branch.children[index].split();
            branch.floors.edit(|floors| floors.insert(index, floor));
            branch.children.insert(index + 1, later);
        }
        old
    }

    #[inline]
    pub(super) fn is_overfull(&self) -> bool {
        match self {
            Self::Leaf(leaf) => leaf.is_overfull(),
            Self::Branch(branch) => branch.children.len() > FANOUT,
        }
    }

    /// Gives up its later half, with the least key that this can have.
    #[cold]
    pub(super) fn split(&mut self) -> (Key, Self) {
        match self {
            Self::Leaf(leaf) => {
                let later = Arc::make_mut(leaf).split();
                (later.key(0).into(), Self::Leaf(Arc::new(later)))
            }
            Self::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let children = branch.children.split_off(FANOUT / 2);
                let mut floors = branch.floors.edit(|floors| floors.split_off(FANOUT / 2 - 1));
                (floors.remove(0), Self::branch(floors, children))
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
