//! The loss and its gradient, in one pass over the samples.

use pulp::Simd;

use super::loss::{Errors, Loss};
use super::{Activity, Network, sum_over_rows};
use crate::block::Block;
use crate::panel::{self, SUMS, VECTORS};
use crate::simd::lanes;
use crate::tile::{Aligned, STRIDE, Tile};

/// The tile's rows that are multiplied with a group of units at once.
const ROWS: usize = 3;

/// Returns the summed loss, then its derivatives by the constant, the coefficients
/// `(n_units, degree)` and the weights `(n_units, 1 + width)`. The block has one output.
pub fn gradient(network: &Network, loss: Loss, block: &Block) -> Vec<f64> {
    let n_sums = 1 + network.n_units() * (network.degree() + network.layer.n_rows);
    let mut total = vec![0.0; 1 + n_sums];
    sum_over_rows(block, 2 * network.cost(), &mut total, |runs| {
        // Each sum is a whole vector until the task ends.
        let mut sums = Aligned::zeros(n_sums * lanes());
        let (mut activity, mut errors) = (network.activity(), Errors::new());
        block.walk(runs, network.layer.n_rows, |tile| {
            network.forward(tile, &mut activity);
            errors.measure(network, loss, tile, &mut activity.total);
            dispatch!(|simd| backward(simd, network, tile, &mut activity, &errors, &mut sums));
        });
        let derivatives = sums.chunks(lanes()).map(|parts| 2.0 * parts.iter().sum::<f64>());
        std::iter::once(errors.total_loss()).chain(derivatives).collect()
    });
    total
}

#[inline(always)]
fn backward<S: Simd>(
    simd: S,
    network: &Network,
    tile: &Tile,
    activity: &mut Activity,
    errors: &Errors,
    sums: &mut [f64],
) {
    let (len, layer, degree) = (tile.padded(), &network.layer, network.degree());
    let (by_constant, sums) = S::as_mut_simd_f64s(sums).0.split_at_mut(1);
    let (by_coefs, by_weights) = sums.split_at_mut(layer.n_sums * degree);

    let pulls = &mut activity.total[..len];
    for ((pull, root), residual) in pulls.iter_mut().zip(&*errors.roots).zip(&*errors.residuals) {
        *pull = root * residual;
    }
    for &pull in S::as_simd_f64s(pulls).0 {
        by_constant[0] = simd.add_f64s(by_constant[0], pull);
    }
    for (unit, sums) in by_coefs.chunks_exact_mut(degree).enumerate() {
        add_power_sums(simd, pulls, &activity.values[unit * STRIDE..], sums);
        let slopes = &mut activity.slopes[unit * STRIDE..][..len];
        slopes.iter_mut().zip(&*pulls).for_each(|(slope, pull)| *slope *= pull);
    }

    for row in (0..layer.n_rows).step_by(ROWS) {
        for first in (0..layer.n_sums).step_by(layer.group) {
            let slopes = &activity.slopes[first * STRIDE..];
            let sums = &mut by_weights[first * layer.n_rows..];
            match layer.group.min(layer.n_sums - first) {
                1 => correlate::<S, 1>(simd, slopes, tile, row, layer.n_rows, sums),
                2 => correlate::<S, 2>(simd, slopes, tile, row, layer.n_rows, sums),
                3 => correlate::<S, 3>(simd, slopes, tile, row, layer.n_rows, sums),
                _ => correlate::<S, SUMS>(simd, slopes, tile, row, layer.n_rows, sums),
            }
        }
    }
}

/// `sums[q - 1] += Σ_t pulls[t] · values[t]^q`
#[inline(always)]
fn add_power_sums<S: Simd>(simd: S, pulls: &[f64], values: &[f64], sums: &mut [S::f64s]) {
    for at in (0..pulls.len()).step_by(VECTORS * S::F64_LANES) {
        let (mut terms, values) = (panel::load::<S>(pulls, at), panel::load::<S>(values, at));
        for sum in &mut *sums {
            for t in 0..VECTORS {
                terms[t] = simd.mul_f64s(terms[t], values[t]);
            }
            *sum = simd.add_f64s(simd.add_f64s(terms[0], terms[1]), simd.add_f64s(terms[2], *sum));
        }
    }
}

/// `sums[i · n_rows + k] += Σ_t slopes[i][t] · tile[k][t]`, for N units and up to three rows k.
#[inline(always)]
fn correlate<S: Simd, const N: usize>(
    simd: S,
    slopes: &[f64],
    tile: &Tile,
    first_row: usize,
    n_rows: usize,
    sums: &mut [S::f64s],
) {
    let len = tile.padded() / S::F64_LANES;
    let mut units: [&[S::f64s]; N] = [&[]; N];
    let mut rows: [&[S::f64s]; ROWS] = [&[]; ROWS];
    for i in 0..N {
        units[i] = &S::as_simd_f64s(&slopes[i * STRIDE..]).0[..len];
    }
    for k in 0..ROWS {
        rows[k] = &tile.vectors::<S>((first_row + k).min(n_rows - 1))[..len];
    }
    let mut products = [[simd.splat_f64s(0.0); ROWS]; N];
    for t in 0..len {
        let samples = [rows[0][t], rows[1][t], rows[2][t]];
        for i in 0..N {
            for k in 0..ROWS {
                products[i][k] = simd.mul_add_e_f64s(units[i][t], samples[k], products[i][k]);
            }
        }
    }
    for i in 0..N {
        for k in 0..ROWS {
            if first_row + k < n_rows {
                let sum = &mut sums[i * n_rows + first_row + k];
                *sum = simd.add_f64s(*sum, products[i][k]);
            }
        }
    }
}
