//! Lists of terms, each a product of basis outputs, and the tree that finds and forms them.

use pulp::Simd;

use crate::vector::tile::{STRIDE, Tile};

/// Products of the variables `0..width`. Term 0 is the constant.
#[derive(Clone)]
pub struct Terms {
    pub width: usize,
    factors: Vec<u32>,
    starts: Vec<usize>,
}

impl Terms {
    /// The constant alone.
    pub fn new(width: usize) -> Self {
        Self { width, factors: Vec::new(), starts: vec![0, 0] }
    }

    pub fn push(&mut self, factors: impl IntoIterator<Item = u32>) {
        let start = self.factors.len();
        self.factors.extend(factors);
        self.factors[start..].sort_unstable();
        self.starts.push(self.factors.len());
    }

    /// The number of terms, the constant included.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The variables of one term, ascending.
    #[inline]
    pub fn get(&self, term: usize) -> &[u32] {
        &self.factors[self.starts[term]..self.starts[term + 1]]
    }

    /// The same terms with variable v renamed `names[v]`.
    pub fn renamed(&self, names: &[u32]) -> Self {
        let mut renamed = Self::new(self.width);
        for term in 1..self.count() {
            renamed.push(self.get(term).iter().map(|&v| names[v as usize]));
        }
        renamed
    }
}

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Node {
    parent: u32,
    variable: u32,
    term: u32,
    /// Where this node's `width` slots start in the table of children.
    children: u32,
}

/// A prefix tree of terms. Each node is its parent times one variable, and node i is row i of a
/// tile: the constant, then the variables, then the products.
pub struct Tree {
    width: usize,
    nodes: Vec<Node>,
    children: Vec<u32>,
    /// The node of each term.
    pub rows: Vec<u32>,
}

impl Tree {
    pub fn new(terms: &Terms) -> Self {
        let root = Node { parent: NONE, variable: NONE, term: NONE, children: NONE };
        let mut tree =
            Self { width: terms.width, nodes: vec![root], children: Vec::new(), rows: Vec::new() };
        for variable in 0..terms.width as u32 {
            tree.grow(0, variable);
        }
        for term in 0..terms.count() {
            let node = terms.get(term).iter().fold(0, |node, &variable| tree.grow(node, variable));
            tree.nodes[node as usize].term = term as u32;
            tree.rows.push(node);
        }
        tree
    }

    fn grow(&mut self, parent: u32, variable: u32) -> u32 {
        let node = &mut self.nodes[parent as usize];
        if node.children == NONE {
            node.children = self.children.len() as u32;
            self.children.resize(self.children.len() + self.width, NONE);
        }
        let slot = &mut self.children[(node.children + variable) as usize];
        if *slot == NONE {
            *slot = self.nodes.len() as u32;
            self.nodes.push(Node { parent, variable, term: NONE, children: NONE });
        }
        *slot
    }

    /// The rows that a tile needs for all the nodes.
    pub fn n_rows(&self) -> usize {
        self.nodes.len()
    }

    /// The term with these ascending variables, if it is in the list.
    #[inline]
    pub fn find(&self, factors: &[u32]) -> Option<u32> {
        let mut node = &self.nodes[0];
        for &variable in factors {
            let child = *self.children.get(node.children as usize + variable as usize)?;
            node = self.nodes.get(child as usize)?;
        }
        (node.term != NONE).then_some(node.term)
    }

    /// Fills the product rows of a tile from its basis outputs.
    pub fn multiply(&self, tile: &mut Tile) {
        dispatch!(|simd| self.multiply_with(simd, tile))
    }

    #[inline(always)]
    fn multiply_with<S: Simd>(&self, simd: S, tile: &mut Tile) {
        let (len, values) = (tile.padded(), &mut *tile.values);
        for (row, node) in self.nodes.iter().enumerate().skip(1 + self.width) {
            let (known, product) = values.split_at_mut(row * STRIDE);
            let factor = |row: u32| S::as_simd_f64s(&known[tile.starts[row as usize]..][..len]).0;
            let (parent, variable) = (factor(node.parent), factor(1 + node.variable));
            let product = S::as_mut_simd_f64s(&mut product[..len]).0;
            for ((product, &parent), &variable) in product.iter_mut().zip(parent).zip(variable) {
                *product = simd.mul_f64s(parent, variable);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_formed_but_is_not_a_term() {
        let mut terms = Terms::new(3);
        terms.push([2, 0, 1]);
        let tree = Tree::new(&terms);
        assert_eq!(tree.n_rows(), 6);
        assert_eq!(tree.find(&[0, 1, 2]), Some(1));
        assert_eq!(tree.find(&[]), Some(0));
        assert_eq!(tree.find(&[0, 1]), None);
        assert_eq!(tree.find(&[1, 1]), None);
    }
}
