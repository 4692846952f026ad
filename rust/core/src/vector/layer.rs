//! Weighted sums of a tile's constant and basis outputs.

use ndarray::ArrayView2;
use pulp::Simd;

use crate::vector::panel::{self, SUMS, VECTORS};
use crate::vector::tile::{GROUP, STRIDE, Tile};

#[derive(Clone)]
pub struct Layer {
    pub n_sums: usize,
    pub n_rows: usize,
    /// The sums in each panel but the last. Seven are split as four and three, not six and one.
    pub group: usize,
    weights: Vec<[f64; SUMS]>,
}

impl Layer {
    /// `weights` is `(n_sums, n_rows)`.
    pub fn new(weights: ArrayView2<f64>) -> Self {
        let (n_sums, n_rows) = weights.dim();
        let n_panels = n_sums.div_ceil(SUMS);
        let group = n_sums.div_ceil(n_panels.max(1));
        let weight = |slot: usize, row: usize| {
            weights.get([slot / SUMS * group + slot % SUMS, row]).copied().unwrap_or(0.0)
        };
        Self { n_sums, n_rows, group, weights: panel::interleave(n_panels * SUMS, n_rows, weight) }
    }

    /// Writes sum j at the tile's samples, padding included, to `out[j * STRIDE..]`.
    pub fn apply(&self, tile: &Tile, out: &mut [f64]) {
        match self.n_sums {
            1 => dispatch!(|simd| self.apply_single(simd, tile, out)),
            _ => dispatch!(|simd| self.apply_with(simd, tile, out)),
        }
    }

    /// One sum would wait on its own last multiply-add, so more samples are taken at a time.
    #[inline(always)]
    fn apply_single<S: Simd>(&self, simd: S, tile: &Tile, out: &mut [f64]) {
        for (t, out) in (0..).step_by(GROUP).zip(out[..tile.padded()].chunks_exact_mut(GROUP)) {
            let mut sums = [0.0; GROUP];
            let (vectors, samples) = (S::as_mut_simd_f64s(&mut sums).0, &tile.values[t..]);
            for (weights, &start) in self.weights.iter().zip(&tile.starts) {
                let (weight, row) = (simd.splat_f64s(weights[0]), &samples[start..][..GROUP]);
                for (sum, &values) in vectors.iter_mut().zip(S::as_simd_f64s(row).0) {
                    *sum = simd.mul_add_e_f64s(weight, values, *sum);
                }
            }
            out.copy_from_slice(&sums);
        }
    }

    #[inline(always)]
    fn apply_with<S: Simd>(&self, simd: S, tile: &Tile, out: &mut [f64]) {
        for t in (0..tile.padded()).step_by(VECTORS * S::F64_LANES) {
            for (index, weights) in self.weights.chunks_exact(self.n_rows).enumerate() {
                let first = index * self.group;
                let (samples, out) = (&tile.values[t..], &mut out[first * STRIDE + t..]);
                let count = self.group.min(self.n_sums - first);
                panel::write(simd, count, weights, samples, &tile.starts, out, STRIDE);
            }
        }
    }
}
