//! Walking the tree from higher keys to lower.

use super::Path;
use super::leaf::Leaf;
use super::node::Subtree;

pub(super) struct ReverseIter<'a> {
    path: Path<'a>,
    leaf: &'a Leaf,
    /// How many of the leaf's entries are still to come.
    left: usize,
}

impl<'a> ReverseIter<'a> {
    /// The keys below `end`, or all of them.
    pub(super) fn below(root: &'a Subtree, end: Option<&[u8]>) -> Self {
        let mut path = Path::new();
        let (leaf, left) = descend(root, end, &mut path);
        Self { path, leaf, left }
    }
}

/// The leaf that has the place of `end`, and how many of its keys are lower.
fn descend<'a>(
    mut node: &'a Subtree,
    end: Option<&[u8]>,
    path: &mut Path<'a>,
) -> (&'a Leaf, usize) {
    loop {
        match node {
            Subtree::Leaf(leaf) => return (leaf, end.map_or(leaf.len(), |end| leaf.rank(end))),
            Subtree::Branch(branch) => {
                let index = end.map_or(branch.children.len() - 1, |end| branch.route(end));
                path.push(branch.children[..index].iter());
                node = &branch.children[index];
            }
        }
    }
}

impl<'a> Iterator for ReverseIter<'a> {
    type Item = (&'a [u8], &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        while self.left == 0 {
            match self.path.last_mut()?.next_back() {
                Some(node) => (self.leaf, self.left) = descend(node, None, &mut self.path),
                None => drop(self.path.pop()),
            }
        }
        self.left -= 1;
        Some((self.leaf.key(self.left), self.leaf.value(self.left)))
    }
}
