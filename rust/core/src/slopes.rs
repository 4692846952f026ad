//! The loss of models that are linear in their coefficients, and its first two derivatives.

use ndarray::{Array2, ArrayView2};
use pulp::Simd;
use rayon::prelude::*;

use crate::block::Block;
use crate::loss::{Errors, Loss};
use crate::terms::{Terms, Tree};
use crate::vector::layer::Layer;
use crate::vector::patches::{TileCover, add_products};
use crate::vector::tile::{Aligned, STRIDE, Tile};

/// Terms, and the loss of any weighted sum of them.
pub struct Slopes {
    tree: Tree,
    n_models: usize,
    /// Each model's derivative, which is a tile row after the tree's, against each term.
    cover: TileCover,
}

impl Slopes {
    /// A plan for `n_models` sets of coefficients at once, which share the work of forming terms.
    pub fn new(terms: &Terms, n_models: usize) -> Self {
        let tree = Tree::new(terms);
        let derivatives = (tree.n_rows()..tree.n_rows() + n_models).map(|row| row as u32);
        let pairs: Vec<_> = derivatives
            .flat_map(|derivative| tree.rows.iter().map(move |&term| (derivative, term)))
            .collect();
        Self { cover: TileCover::new(&pairs), tree, n_models }
    }

    /// The shape of the coefficients: the models, and the terms with the constant first.
    pub fn dim(&self) -> (usize, usize) {
        (self.n_models, self.tree.rows.len())
    }

    /// Returns each model's summed loss, and half its gradient. Adds half the loss's curvature at
    /// each row, averaged over the models, to `curvatures`. The block has one output.
    pub fn sum(
        &self,
        block: &Block,
        loss: Loss,
        coefs: ArrayView2<f64>,
        curvatures: &mut [f64],
    ) -> (Vec<f64>, Vec<f64>) {
        let (first_derivative, n_models) = (self.tree.n_rows(), self.n_models);
        let mut weights = Array2::zeros((n_models, first_derivative));
        for (column, &row) in coefs.columns().into_iter().zip(&self.tree.rows) {
            weights.column_mut(row as usize).scaled_add(1.0, &column);
        }
        let layer = Layer::new(weights.view());
        let size = block.task_rows(16 * self.cover.n_slots());
        let tasks = curvatures.par_chunks_mut(size).zip(block.tasks(size));
        let parts = tasks.map(|(mut curvatures, runs)| {
            let (mut sums, mut totals) =
                (vec![0.0; self.cover.n_slots()], Aligned::zeros(n_models * STRIDE));
            let mut errors: Vec<_> = (0..n_models).map(|_| Errors::new()).collect();
            block.walk(&runs, first_derivative + n_models, |tile| {
                self.tree.multiply(tile);
                layer.apply(tile, &mut totals);
                let own = curvatures.split_off_mut(..tile.len).unwrap_or_default();
                for (model, errors) in errors.iter_mut().enumerate() {
                    errors.measure(
                        loss,
                        None,
                        block.has_offset(),
                        tile,
                        &mut totals[model * STRIDE..],
                    );
                    let derivatives = &mut tile.values[(first_derivative + model) * STRIDE..];
                    let factors = errors.roots.iter().zip(&*errors.residuals);
                    derivatives
                        .iter_mut()
                        .zip(factors)
                        .for_each(|(derivative, (a, b))| *derivative = a * b);
                    for (curvature, root) in own.iter_mut().zip(&*errors.roots) {
                        *curvature += root * root / n_models as f64;
                    }
                }
                match n_models {
                    1 => dispatch!(|simd| self.add_gradient(simd, tile, &mut sums)),
                    _ => add_products(&self.cover.patches, tile, &mut sums),
                }
            });
            errors.iter().map(Errors::total_loss).chain(self.cover.pick(&sums)).collect()
        });
        let mut losses = vec![0.0; n_models + coefs.len()];
        for part in parts.collect::<Vec<Vec<f64>>>() {
            losses.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
        }
        let gradients = losses.split_off(n_models);
        (losses, gradients)
    }

    /// As `add_products`, for one derivative, which would fill only a third of each patch.
    #[inline(always)]
    fn add_gradient<S: Simd>(&self, simd: S, tile: &Tile, sums: &mut [f64]) {
        let derivatives = tile.groups::<S>(self.tree.n_rows());
        for (&row, &slot) in self.tree.rows.iter().zip(&self.cover.slots) {
            let mut parts = [simd.splat_f64s(0.0); 4];
            for (values, derivatives) in tile.groups::<S>(row as usize).iter().zip(derivatives) {
                for i in 0..4 {
                    parts[i] = simd.mul_add_e_f64s(values[i], derivatives[i], parts[i]);
                }
            }
            let halves = [simd.add_f64s(parts[0], parts[1]), simd.add_f64s(parts[2], parts[3])];
            sums[slot as usize] += simd.reduce_sum_f64s(simd.add_f64s(halves[0], halves[1]));
        }
    }
}
