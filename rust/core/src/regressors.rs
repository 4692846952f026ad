//! The regressor matrix.

use rayon::prelude::*;

use crate::block::Block;
use crate::terms::{Terms, Tree};
use crate::tile::STRIDE;

/// Writes the terms but the constant at each of the block's rows to `out`, in row-major order.
pub fn regressors(block: &Block, terms: &Terms, out: &mut [f64]) {
    let tree = Tree::new(terms);
    let columns = &tree.rows[1..];
    if columns.is_empty() {
        return;
    }
    let size = block.task_rows(16 * columns.len());
    out.par_chunks_mut(size * columns.len()).zip(block.tasks(size)).for_each(|(out, runs)| {
        let mut done = 0;
        block.walk(&runs, tree.n_rows(), |tile| {
            tree.multiply(tile);
            let out = &mut out[done * columns.len()..][..tile.len * columns.len()];
            transpose(&tile.values, columns, out);
            done += tile.len;
        });
    });
}

fn transpose(values: &[f64], columns: &[u32], out: &mut [f64]) {
    // Strips of columns keep the rows being read in the first-level cache.
    const STRIP: usize = 64;
    for (index, strip) in columns.chunks(STRIP).enumerate() {
        for (t, line) in out.chunks_exact_mut(columns.len()).enumerate() {
            for (out, &row) in line[index * STRIP..].iter_mut().zip(strip) {
                *out = values[row as usize * STRIDE + t];
            }
        }
    }
}
