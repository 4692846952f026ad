//! Shift invariance on taps.
//!
//! Lagging both terms of an entry by one sample moves its sum one row back. So with φ the terms
//! at a row, and a⁻ the term a one lag earlier, each run of rows `start..end` gives
//!
//! `G[a, b] = G[a⁻, b⁻] + φ_a(start) φ_b(start) - φ_a(end) φ_b(end)`
//!
//! and only the entries with an anchored term, one that holds lag 0, need to be summed.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayViewMut2, s};
use rayon::prelude::*;

use super::frames::read_lagged;
use crate::block::Block;
use crate::terms::{Terms, Tree};

pub struct Shifts {
    terms: Terms,
    /// The (input, lag) of each variable.
    pub variables: Vec<(usize, usize)>,
    /// Each term one lag earlier. Anchored terms have none; the constant is its own.
    pub earlier: Vec<Option<u32>>,
}

impl Shifts {
    /// Returns `None` unless each term that is not anchored comes after its earlier copy, and
    /// those copies keep the terms' order.
    pub fn new(terms: &Terms, tree: &Tree, lags: &[usize]) -> Option<Self> {
        let variables: Vec<_> = (lags.iter().enumerate())
            .flat_map(|(input, &n_lags)| (0..n_lags).map(move |lag| (input, lag)))
            .collect();
        let mut earlier = Vec::new();
        for term in 0..terms.count() {
            let factors = terms.get(term);
            earlier.push(if factors.iter().any(|&v| variables[v as usize].1 == 0) {
                None
            } else {
                let shifted: Vec<u32> = factors.iter().map(|v| v - 1).collect();
                Some(tree.find(&shifted).filter(|&found| found as usize <= term)?)
            });
        }
        let ordered = earlier.iter().flatten().is_sorted();
        ordered.then(|| Self { terms: terms.clone(), variables, earlier })
    }

    pub fn is_anchored(&self, term: usize) -> bool {
        self.earlier[term].is_none()
    }

    pub fn n_inputs(&self) -> usize {
        self.variables.last().map_or(0, |variable| variable.0 + 1)
    }

    pub fn longest_lag(&self) -> usize {
        self.variables.iter().map(|variable| variable.1).max().unwrap_or(0)
    }

    /// The rank of each variable when they are sorted by lag, then by input.
    pub fn ranks_by_lag(&self) -> Vec<u32> {
        let mut order: Vec<usize> = (0..self.variables.len()).collect();
        order.sort_by_key(|&v| self.variables[v].1);
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &v)| ranks[v] = rank as u32);
        ranks
    }

    /// Writes the edge terms of the formula above to the lower triangle of `gram`.
    pub fn write_edges(&self, block: &Block, size: usize, gram: &mut [f64]) {
        let count = self.terms.count();
        let height = count.div_ceil(4).next_multiple_of(8).min(64);
        for (index, runs) in block.runs.chunks(((1 << 16) / count).max(128)).enumerate() {
            let (starts, ends) = rayon::join(
                || self.terms_at(block, runs.iter().map(|run| run.start)),
                || self.terms_at(block, runs.iter().map(|run| run.end)),
            );
            let strips = gram[..count * size].par_chunks_mut(height * size).enumerate();
            strips.for_each(|(i, strip)| {
                let (first, height) = (i * height, strip.len() / size);
                let strip = ArrayViewMut2::from_shape((height, size), strip).expect("whole rows");
                let mut strip = strip.slice_move(s![.., ..first + height]);
                // New memory that is read before it is written is mapped twice, so it is not read.
                for (sign, edges, kept) in [(1.0, &starts, index > 0), (-1.0, &ends, true)] {
                    let left = edges.slice(s![first..first + height, ..]);
                    let right = edges.slice(s![..first + height, ..]);
                    general_mat_mul(sign, &left, &right.t(), f64::from(kept), &mut strip);
                }
            });
        }
    }

    /// `(terms, rows)`. Lag 0 is left at zero: the row past a run's end may not exist.
    fn terms_at(&self, block: &Block, rows: impl ExactSizeIterator<Item = usize>) -> Array2<f64> {
        let mut variables = Array2::zeros((self.variables.len(), rows.len()));
        let mut values = vec![0.0; self.variables.len()];
        for (row, mut column) in rows.zip(variables.columns_mut()) {
            let mut rest = &mut values[..];
            for group in self.variables.chunk_by(|a, b| a.0 == b.0) {
                let (lags, others) = rest.split_at_mut(group.len());
                read_lagged(block, group[0].0, row, lags.len() - 1, &mut lags[1..]);
                lags[1..].reverse();
                rest = others;
            }
            column.iter_mut().zip(&values).for_each(|(entry, &value)| *entry = value);
        }
        let mut terms = Array2::ones((self.terms.count(), variables.ncols()));
        for (term, mut product) in terms.rows_mut().into_iter().enumerate() {
            self.terms.get(term).iter().for_each(|&v| product *= &variables.row(v as usize));
        }
        terms
    }

    /// Completes the lower triangle, given the anchored entries and the edge terms of the others.
    pub fn propagate(&self, size: usize, gram: &mut [f64]) {
        let lagged: Vec<(usize, usize)> = (self.earlier.iter().enumerate())
            .filter_map(|(term, earlier)| Some((term, (*earlier)? as usize)))
            .collect();
        for (index, &(a, earlier_a)) in lagged.iter().enumerate().skip(1) {
            let (above, row) = gram.split_at_mut(a * size);
            let source = &above[earlier_a * size..];
            lagged[..=index].iter().for_each(|&(b, earlier_b)| row[b] += source[earlier_b]);
        }
    }
}
