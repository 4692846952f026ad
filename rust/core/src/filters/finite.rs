//! A bank of finite impulse responses.

use std::sync::Arc;

use ndarray::ArrayView2;
use pulp::Simd;

use crate::vector::panel::{self, SUMS, VECTORS};
use crate::vector::tile::STRIDE;

#[derive(Clone)]
pub struct Finite {
    pub n_functions: usize,
    pub n_lags: usize,
    /// Panels of responses, oldest lag first, as the delay line holds its samples.
    weights: Arc<[[f64; SUMS]]>,
    /// 0, 1, 2, …: each lag's samples start one later in the delay line.
    starts: Arc<[usize]>,
}

impl Finite {
    /// `responses` is `(n_functions, n_lags)`.
    pub fn new(responses: ArrayView2<f64>) -> Self {
        let (n_functions, n_lags) = responses.dim();
        let weights = panel::interleave(n_functions, n_lags, |j, k| responses[[j, n_lags - 1 - k]]);
        Self { n_functions, n_lags, weights: weights.into(), starts: (0..n_lags).collect() }
    }

    /// `rows[j·STRIDE + t] = Σ_k responses[j][k] · recent[t + n_lags - 1 - k]` for `t < len`.
    pub(super) fn filter(&self, recent: &[f64], len: usize, rows: &mut [f64]) {
        dispatch!(|simd| self.filter_with(simd, recent, len, rows))
    }

    #[inline(always)]
    fn filter_with<S: Simd>(&self, simd: S, recent: &[f64], len: usize, rows: &mut [f64]) {
        let step = VECTORS * S::F64_LANES;
        for (index, weights) in self.weights.chunks(self.n_lags).enumerate() {
            for t in (0..len).step_by(step) {
                let sums = panel::multiply(simd, weights, &recent[t..], &self.starts);
                let count = step.min(len - t);
                for (function, sum) in (index * SUMS..self.n_functions).zip(&sums) {
                    let values: &[f64] = pulp::bytemuck::cast_slice(sum);
                    rows[function * STRIDE + t..][..count].copy_from_slice(&values[..count]);
                }
            }
        }
    }
}
