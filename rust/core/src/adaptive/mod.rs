//! Filters that learn from each sample.
//!
//! An overload leaves a filter with a scale far above its input, and with an error that it takes
//! ages to forget. Silence leaves the same scale, but there the filter must keep what it knows. Two
//! paths tell these apart, as in echo cancellers (Ochiai, Araseki and Ogihara, 1977): while an input
//! is *faint*, a fresh filter learns beside the old one, and takes over if it predicts far better.

mod rules;

use ndarray::ArrayView2;
use pulp::Simd;

use crate::block::rows_of;
use crate::filters::{Filters, Place};
use crate::terms::{Terms, Tree};
use crate::vector::tile::{LENGTH, Tile};
pub use rules::{Estimate, Rule};

/// An input is faint while all its basis outputs are under this share of its scale.
const FAINT: f64 = 0.5;
/// The fresh filter takes over if its squared errors are this many times smaller.
const ADVANTAGE: f64 = 4.0;
/// Squared errors under this share of the output's power are no reason to start afresh.
const NEGLIGIBLE: f64 = 1e-6;
/// The samples in a round of that comparison: half the memory, within these limits.
const ROUND: (f64, f64) = (500.0, 5000.0);

#[derive(Clone)]
pub struct Adaptive {
    pub filters: Filters,
    pub estimate: Estimate,
    /// For each input, the samples that it has been faint for.
    faint: Vec<usize>,
    trial: Option<Trial>,
    round: usize,
}

/// A fresh filter starts after one round of a faint input, and learns for one before it is judged.
#[derive(Clone)]
struct Trial {
    fresh: Estimate,
    count: usize,
    /// Summed over this round: the squares of the old errors, of the fresh ones and of the output.
    squares: [f64; 3],
}

/// An adaptive filter, and what it needs to work in.
pub struct Learner {
    pub state: Adaptive,
    tree: Tree,
    tile: Tile,
}

impl Learner {
    pub fn new(state: Adaptive) -> Self {
        let tree = Tree::new(&state.estimate.terms);
        Self { tile: Tile::new(tree.n_rows()), tree, state }
    }

    /// Writes each prediction, then learns from that sample's `y` unless it is NaN.
    pub fn process(&mut self, x: ArrayView2<f64>, y: &[f64], out: &mut [f64]) {
        for (index, (y, out)) in y.chunks(LENGTH).zip(out.chunks_mut(LENGTH)).enumerate() {
            let rows = rows_of(x, index * LENGTH..index * LENGTH + y.len());
            self.state.filters.advance(rows, &mut self.tile, Place::Alone);
            self.tile.close(y.len(), std::iter::empty());
            self.tree.multiply(&mut self.tile);
            let starts: Vec<_> =
                self.tree.rows.iter().map(|&row| self.tile.starts[row as usize]).collect();
            dispatch!(|simd| for t in 0..y.len() {
                out[t] = self.state.step(simd, (&self.tile, &starts), t, y[t]);
            });
        }
    }
}

impl Adaptive {
    pub fn new(filters: Filters, terms: Terms, rule: Rule, silence: f64) -> Self {
        let widths = filters.channels.iter().map(|channel| channel.bank.width());
        let owners = widths.enumerate().flat_map(|(input, n)| vec![input; n]).collect();
        let memory = if let Rule::LeastSquares(kept) = rule { 1.0 / (1.0 - kept) } else { 0.0 };
        let round = ((memory / 2.0).clamp(ROUND.0, ROUND.1) as usize).max(2 * terms.count());
        let estimate = Estimate::new(owners, terms, rule, silence);
        Self { faint: vec![0; filters.channels.len()], filters, estimate, trial: None, round }
    }

    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, rows: (&Tile, &[usize]), t: usize, y: f64) -> f64 {
        let prediction = self.estimate.step(simd, rows, t, y);
        if self.faint_for(rows.0, t) <= self.round {
            self.trial = None;
            return prediction;
        }
        let trial = self.trial.get_or_insert_with(|| Trial {
            fresh: self.estimate.fresh(),
            count: 0,
            squares: [0.0; 3],
        });
        let rival = trial.fresh.step(simd, rows, t, y);
        if !y.is_nan() {
            for (sum, value) in trial.squares.iter_mut().zip([y - prediction, y - rival, y]) {
                *sum += value * value;
            }
            trial.count += 1;
            if trial.count.is_multiple_of(self.round) {
                let [old, fresh, output] = std::mem::take(&mut trial.squares);
                if trial.count > self.round && old > ADVANTAGE * fresh + NEGLIGIBLE * output {
                    std::mem::swap(&mut self.estimate, &mut trial.fresh);
                    self.faint.fill(0);
                }
            }
        }
        prediction
    }

    /// Counts sample `t`, and gives the longest that any input has been faint.
    #[inline(always)]
    fn faint_for(&mut self, tile: &Tile, t: usize) -> usize {
        self.faint.iter_mut().for_each(|count| *count += 1);
        for (variable, &input) in self.estimate.owners.iter().enumerate() {
            let is_faint = tile.row(1 + variable)[t].abs() < FAINT * self.estimate.scales[input];
            self.faint[input] *= usize::from(is_faint);
        }
        self.faint.iter().copied().max().unwrap_or(0)
    }
}
