//! The regressor matrix.

use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use crate::block::Block;
use crate::terms::{Terms, Tree};

/// Writes each term but the constant, at the block's rows, as one contiguous row of `out`.
pub fn regressors(block: &Block, terms: &Terms, mut out: ArrayViewMut2<f64>) {
    let tree = Tree::new(terms);
    let size = block.task_rows(16 * terms.count());
    let parts: Vec<_> = out.axis_chunks_iter_mut(Axis(1), size).collect();
    parts.into_par_iter().zip(block.tasks(size)).for_each(|(mut out, runs)| {
        let mut done = 0;
        block.walk(&runs, tree.n_rows(), |tile| {
            tree.multiply(tile);
            for (term, &row) in out.rows_mut().into_iter().zip(&tree.rows[1..]) {
                let term = term.into_slice().expect("contiguous rows");
                term[done..done + tile.len].copy_from_slice(&tile.row(row as usize)[..tile.len]);
            }
            done += tile.len;
        });
    });
}
