//! Symmetric tensors, with each axis summed against one column of a matrix.
//!
//! Choices of columns that start alike share their first steps, so they form a tree. Each step
//! lowers the tensors' order by one, and is a matrix product whose vectors run across tensors.

use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use pulp::Simd;
use rayon::prelude::*;

use crate::symmetry::insertions;
use crate::vector::panel::{self, SUMS, VECTORS};
use crate::vector::tile::Aligned;

/// The tensors that are taken at once.
const WIDTH: usize = 8 * VECTORS;

/// The choices that have reached this point: those that end here, and the others by their next column.
struct Node {
    ending: Vec<usize>,
    branches: Vec<Node>,
    /// The branches' columns, as panels.
    weights: Vec<[f64; SUMS]>,
}

impl Node {
    fn new(matrix: ArrayView2<f64>, chosen: ArrayView2<u32>, rows: &mut [usize]) -> Self {
        if chosen.ncols() == 0 {
            return Self { ending: rows.to_vec(), branches: Vec::new(), weights: Vec::new() };
        }
        let (column, rest) =
            (|row: &usize| chosen[[*row, 0]] as usize, chosen.split_at(Axis(1), 1).1);
        rows.sort_by_key(column);
        let alike = rows.chunk_by_mut(|a, b| column(a) == column(b));
        let (columns, branches): (Vec<_>, Vec<_>) =
            alike.map(|own| (column(&own[0]), Self::new(matrix, rest, own))).unzip();
        let weights =
            panel::interleave(columns.len(), matrix.nrows(), |i, k| matrix[[k, columns[i]]]);
        Self { ending: Vec::new(), branches, weights }
    }

    /// `values` is `[entry][tensor]`. Each of `steps` is the table of an order, and room for the next.
    fn descend(
        &self,
        values: &[f64],
        steps: &mut [(&[usize], Aligned)],
        out: &mut [f64],
        n_chosen: usize,
    ) {
        let Some(((table, lower), later)) = steps.split_first_mut() else {
            for (out, &value) in out.chunks_exact_mut(n_chosen).zip(values) {
                self.ending.iter().for_each(|&row| out[row] = value);
            }
            return;
        };
        let m = self.weights.len() / self.branches.len().div_ceil(SUMS);
        let len = table.len() / m * WIDTH;
        for (branches, weights) in self.branches.chunks(SUMS).zip(self.weights.chunks_exact(m)) {
            dispatch!(|simd| lower_by(simd, branches.len(), weights, values, table, lower));
            for (branch, values) in branches.iter().zip(lower.chunks_exact(len)) {
                branch.descend(values, later, out, n_chosen);
            }
        }
    }
}

/// Sums one axis against each of `count` columns. `out` is `[column][entry][tensor]`.
#[inline(always)]
fn lower_by<S: Simd>(
    simd: S,
    count: usize,
    weights: &[[f64; SUMS]],
    values: &[f64],
    table: &[usize],
    out: &mut [f64],
) {
    let stride = out.len() / SUMS;
    for (entry, starts) in table.chunks_exact(weights.len()).enumerate() {
        for at in (0..WIDTH).step_by(VECTORS * S::F64_LANES) {
            panel::write(
                simd,
                count,
                weights,
                &values[at..],
                starts,
                &mut out[entry * WIDTH + at..],
                stride,
            );
        }
    }
}

/// Each column of `entries` is a tensor of order p, with a row for each ascending tuple. Each row of
/// `chosen` names p columns of `matrix`, and there is at least one. `out` is `[tensor][choice]`.
pub fn at_columns(
    entries: ArrayView2<f64>,
    matrix: ArrayView2<f64>,
    chosen: ArrayView2<u32>,
    out: &mut [f64],
) {
    let (m, (n_chosen, order)) = (matrix.nrows(), chosen.dim());
    let root = Node::new(matrix, chosen, &mut Vec::from_iter(0..n_chosen));
    let table = |q| insertions(m, q).iter().map(|&entry| entry as usize * WIDTH).collect();
    let tables: Vec<Vec<usize>> = (1..=order).rev().map(table).collect();
    let room = || {
        let step = |table| (table, Aligned::zeros(SUMS * <[usize]>::len(table) / m * WIDTH));
        (
            Aligned::zeros(entries.nrows() * WIDTH),
            Vec::from_iter(tables.iter().map(Vec::as_slice).map(step)),
        )
    };
    let groups = Vec::from_iter(entries.axis_chunks_iter(Axis(1), WIDTH));
    let tasks = out.par_chunks_mut(WIDTH * n_chosen).zip(groups);
    tasks.for_each_init(room, |(values, steps), (out, group)| {
        let mut copy =
            ArrayViewMut2::from_shape((group.nrows(), WIDTH), values).expect("whole rows");
        copy.slice_mut(s![.., ..group.ncols()]).assign(&group);
        root.descend(values, steps, out, n_chosen);
    });
}
