//! The sum of each term times each output, for each run of rows by itself.

use std::ops::Range;

use pulp::Simd;
use rayon::prelude::*;

use crate::block::{Block, Run};
use crate::terms::{Terms, Tree};
use crate::vector::tile::Tile;

/// Adds the sums to `out`, which is `[run][output][term]` with the constant first.
pub fn crosses(block: &Block, terms: &Terms, out: &mut [f64]) {
    let (tree, len) = (Tree::new(terms), block.y.ncols() * terms.count());
    let tasks = block.tasks(block.task_rows(16 * len));
    let parts: Vec<_> = tasks.par_iter().map(|runs| sum_runs(block, &tree, runs, len)).collect();
    for (runs, sums) in tasks.iter().zip(parts) {
        // A task's runs follow each other in the block, and its first and last may be cut.
        let first = block.runs.partition_point(|run| run.end <= runs[0].start);
        out[first * len..].iter_mut().zip(sums).for_each(|(sum, part)| *sum += part);
    }
}

fn sum_runs(block: &Block, tree: &Tree, runs: &[Run], len: usize) -> Vec<f64> {
    let mut sums = vec![0.0; runs.len() * len];
    let (mut run, mut done) = (0, 0);
    block.walk(runs, tree.n_rows(), |tile| {
        tree.multiply(tile);
        let mut start = 0;
        while start < tile.len {
            let count = (runs[run].len() - done).min(tile.len - start);
            let own = &mut sums[run * len..][..len];
            dispatch!(|simd| add_crosses(simd, tree, tile, start..start + count, own));
            (start, done) = (start + count, done + count);
            if done == runs[run].len() {
                (run, done) = (run + 1, 0);
            }
        }
    });
    sums
}

#[inline(always)]
fn add_crosses<S: Simd>(simd: S, tree: &Tree, tile: &Tile, span: Range<usize>, sums: &mut [f64]) {
    for (output, sums) in (tree.n_rows()..).zip(sums.chunks_exact_mut(tree.rows.len())) {
        let (y, y_rest) = S::as_simd_f64s(&tile.row(output)[span.clone()]);
        for (sum, &row) in sums.iter_mut().zip(&tree.rows) {
            let (term, term_rest) = S::as_simd_f64s(&tile.row(row as usize)[span.clone()]);
            let mut vector = simd.splat_f64s(0.0);
            for (&a, &b) in term.iter().zip(y) {
                vector = simd.mul_add_e_f64s(a, b, vector);
            }
            let rest: f64 = term_rest.iter().zip(y_rest).map(|(a, b)| a * b).sum();
            *sum += simd.reduce_sum_f64s(vector) + rest;
        }
    }
}
