//! The normal equations, without the regressor matrix.
//!
//! The result is the Gram matrix of `[1, terms, outputs]` over a block's rows, so the results of
//! two blocks add up. Most of its entries repeat others: [`distinct`] lists those to be summed.

mod distinct;
mod frames;
mod pairing;
mod shifts;
mod spectra;

use rayon::prelude::*;

use crate::block::Block;
use crate::parallel::add_in_order;
use crate::terms::{Terms, Tree};
use crate::vector::patches::{PATCH_SLOTS, TileCover, add_products};
use crate::vector::tile::Tile;
use pairing::Pairing;
use shifts::Shifts;
use spectra::Spectra;

/// How the distinct moments are found and summed.
pub enum Route {
    /// Any basis: each distinct monomial is summed once.
    Distinct,
    /// Taps with these lags per input: only monomials that hold lag 0 are summed.
    Shifted(Vec<usize>),
    /// As `Shifted`, by FFTs of the given length, which must exceed three times the lags.
    Spectral(Vec<usize>, usize),
}

enum Method {
    Tiles(TileCover),
    Spectra(Spectra),
}

/// A plan for one list of terms, to be used on any number of blocks.
pub struct Moments {
    tree: Tree,
    n_outputs: usize,
    /// The entries of the lower triangle that are summed, as (flat index, distinct moment).
    sources: Vec<(u32, u32)>,
    shifts: Option<Shifts>,
    method: Method,
}

impl Moments {
    /// Returns `None` for a route on taps if some term, one lag earlier, is not in the list.
    pub fn new(terms: &Terms, n_outputs: usize, route: Route) -> Option<Self> {
        let tree = Tree::new(terms);
        let shifts = match &route {
            Route::Distinct => None,
            Route::Shifted(lags) | Route::Spectral(lags, _) => {
                Some(Shifts::new(terms, &tree, lags)?)
            }
        };
        let (mut pairs, sources) = distinct::list(terms, n_outputs, shifts.as_ref());
        let method = match (&route, &shifts) {
            (Route::Spectral(_, length), Some(shifts)) => {
                let pairing = Pairing::new(terms, n_outputs, shifts, &sources);
                Method::Spectra(Spectra::new(pairing, n_outputs, shifts, *length))
            }
            _ => {
                let first_output = (tree.n_rows() - terms.count()) as u32;
                let row =
                    |entry: u32| *tree.rows.get(entry as usize).unwrap_or(&(entry + first_output));
                pairs.iter_mut().for_each(|pair| *pair = (row(pair.0), row(pair.1)));
                Method::Tiles(TileCover::new(&pairs))
            }
        };
        Some(Self { tree, n_outputs, sources, shifts, method })
    }

    /// The side of the Gram matrix.
    pub fn size(&self) -> usize {
        self.tree.rows.len() + self.n_outputs
    }

    /// The multiply-adds that one row costs, an FFT of length N counted as 2 N log₂ N.
    pub fn cost(&self) -> f64 {
        match &self.method {
            Method::Tiles(cover) => (cover.slots.len() + self.tree.n_rows()) as f64,
            Method::Spectra(spectra) => spectra.cost(),
        }
    }

    /// The room that [`Self::gram`] needs to work on so many rows.
    pub fn workspace_len(&self, n_rows: usize, threads: usize) -> usize {
        match &self.method {
            Method::Tiles(_) => 0,
            Method::Spectra(spectra) => spectra.workspace_len(n_rows, threads),
        }
    }

    /// Writes the block's Gram matrix over `gram`, which holds zeros.
    ///
    /// `weights` has one for each used row. They break shift invariance, so they need
    /// [`Route::Distinct`].
    pub fn gram(
        &self,
        block: &Block,
        weights: Option<&[f64]>,
        workspace: &mut [f64],
        gram: &mut [f64],
    ) {
        let size = self.size();
        let sum = || match &self.method {
            Method::Tiles(cover) => self.sum_tiles(cover, block, weights),
            Method::Spectra(spectra) => spectra.sum(block, workspace),
        };
        let edges = || self.shifts.as_ref().map(|shifts| shifts.write_edges(block, size, gram));
        let (values, _) = rayon::join(sum, edges);
        for &(entry, moment) in &self.sources {
            gram[entry as usize] = values[moment as usize];
        }
        if let Some(shifts) = &self.shifts {
            shifts.propagate(size, gram);
        }
        mirror(size, gram);
    }

    fn sum_tiles(&self, cover: &TileCover, block: &Block, weights: Option<&[f64]>) -> Vec<f64> {
        // A large plan is split by patches as well as by rows, which bounds each task's memory.
        let share = (8 * self.tree.n_rows()).max(8192);
        let size = block.task_rows(2 * cover.n_slots().min(share * PATCH_SLOTS));
        let tasks: Vec<_> = (0..).step_by(size).zip(block.tasks(size)).collect();
        let mut sums = vec![0.0; cover.n_slots()];
        let shares = sums.par_chunks_mut(share * PATCH_SLOTS).zip(cover.patches.par_chunks(share));
        shares.for_each(|(total, patches)| {
            add_in_order(total, &tasks, |(first, runs)| {
                let mut sums = vec![0.0; patches.len() * PATCH_SLOTS];
                let mut weighted = weights.map(|weights| {
                    (&weights[*first..], Tile::new(self.tree.n_rows() + self.n_outputs))
                });
                block.walk(runs, self.tree.n_rows(), |tile| {
                    self.tree.multiply(tile);
                    let Some((weights, scaled)) = &mut weighted else {
                        return add_products(patches, tile, &mut sums);
                    };
                    scaled.weigh(tile, weights.split_off(..tile.len).unwrap_or_default());
                    add_products(patches, scaled, &mut sums);
                });
                sums
            });
        });
        cover.pick(&sums)
    }
}

/// Copies the lower triangle of a square matrix to the upper.
fn mirror(size: usize, matrix: &mut [f64]) {
    const STRIP: usize = 16;
    for first in (0..size).step_by(STRIP) {
        for row in first..size {
            for column in first..row.min(first + STRIP) {
                matrix[column * size + row] = matrix[row * size + column];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, Axis, concatenate, s};

    use super::*;
    use crate::filters::{Bank, Channel, Filters, Units};
    use crate::regressors::regressors;
    use crate::symmetry::tuples;

    #[test]
    fn every_route_gives_the_product_of_the_regressor_matrix() {
        let units = Units { centre: 0.0, scale: 1.0 };
        let filters = Filters { channels: vec![Channel::new(Bank::Taps(4), 2, units, 0.3)] };
        let mut x = Array2::from_shape_fn((500, 1), |(n, _)| ((n * n) as f64).sin());
        let y = x.mapv(f64::exp);
        x[[100, 0]] = f64::NAN;
        let runs = vec![0..100, 102..500];
        let block = Block {
            filters: &filters,
            x: x.view(),
            y: y.view(),
            y_units: vec![units],
            weights: None,
            runs,
        };
        let mut terms = Terms::new(4);
        for order in 1..=3 {
            tuples(4, order).chunks(order).for_each(|term| terms.push(term.iter().copied()));
        }
        let mut rows = Array2::zeros((terms.count() - 1, 498));
        regressors(&block, &terms, rows.view_mut());
        let used = concatenate![Axis(0), y.slice(s![..100, ..]), y.slice(s![102.., ..])];
        let all = concatenate![Axis(1), Array2::ones((498, 1)), rows.t(), used];

        for route in [Route::Distinct, Route::Shifted(vec![4]), Route::Spectral(vec![4], 32)] {
            let plan = Moments::new(&terms, 1, route).unwrap();
            let mut gram = Array2::zeros((plan.size(), plan.size()));
            plan.gram(
                &block,
                None,
                &mut vec![0.0; plan.workspace_len(498, 2)],
                gram.as_slice_mut().unwrap(),
            );
            assert!((gram - all.t().dot(&all)).iter().all(|error| error.abs() < 1e-9));
        }
    }
}
