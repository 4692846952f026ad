//! The loss and its gradient, in one pass over the samples.

use pulp::Simd;

use super::{Activity, Network, sum_over_rows};
use crate::block::Block;
use crate::loss::{Errors, Loss};
use crate::vector::panel::SUMS;
use crate::vector::simd::lanes;
use crate::vector::tile::{Aligned, STRIDE, Tile, UNROLL};

/// The tile's rows that are multiplied with a group of units at once.
const ROWS: usize = 2;
/// The powers of a unit's value that are summed at once.
const POWERS: usize = 8;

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
            errors.measure(loss, network.output, block.has_offset(), tile, &mut activity.total);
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

    let derivatives = S::as_mut_simd_f64s(&mut activity.total[..len]).0;
    let (roots, residuals) =
        (S::as_simd_f64s(&errors.roots).0, S::as_simd_f64s(&errors.residuals).0);
    let mut sum = by_constant[0];
    for ((derivative, &root), &residual) in derivatives.iter_mut().zip(roots).zip(residuals) {
        *derivative = simd.mul_f64s(root, residual);
        sum = simd.add_f64s(sum, *derivative);
    }
    by_constant[0] = sum;
    let units = activity.values.chunks(STRIDE).zip(activity.slopes.chunks_mut(STRIDE));
    for (unit, ((values, slopes), sums)) in units.zip(by_coefs.chunks_exact_mut(degree)).enumerate()
    {
        let (values, slopes) = (S::as_simd_f64s(values).0, S::as_mut_simd_f64s(slopes).0);
        add_power_sums(simd, derivatives, values, sums);
        let mut by_bias = [simd.splat_f64s(0.0); UNROLL];
        for (slopes, derivatives) in
            slopes.chunks_exact_mut(UNROLL).zip(derivatives.chunks_exact(UNROLL))
        {
            for t in 0..UNROLL {
                slopes[t] = simd.mul_f64s(slopes[t], derivatives[t]);
                by_bias[t] = simd.add_f64s(by_bias[t], slopes[t]);
            }
        }
        for part in by_bias {
            by_weights[unit * layer.n_rows] = simd.add_f64s(by_weights[unit * layer.n_rows], part);
        }
    }

    for row in (1..layer.n_rows).step_by(ROWS) {
        for first in (0..layer.n_sums).step_by(layer.group) {
            let slopes = &activity.slopes[first * STRIDE..];
            let sums = &mut by_weights[first * layer.n_rows..];
            match layer.group.min(layer.n_sums - first) {
                1 => correlate::<S, 1>(simd, slopes, tile, row, layer.n_rows, sums),
                2 => correlate::<S, 2>(simd, slopes, tile, row, layer.n_rows, sums),
                3 => correlate::<S, 3>(simd, slopes, tile, row, layer.n_rows, sums),
                4 => correlate::<S, 4>(simd, slopes, tile, row, layer.n_rows, sums),
                5 => correlate::<S, 5>(simd, slopes, tile, row, layer.n_rows, sums),
                _ => correlate::<S, SUMS>(simd, slopes, tile, row, layer.n_rows, sums),
            }
        }
    }
}

/// `sums[q - 1] += Σ_t derivatives[t] · values[t]^q`
#[inline(always)]
fn add_power_sums<S: Simd>(
    simd: S,
    derivatives: &[S::f64s],
    values: &[S::f64s],
    sums: &mut [S::f64s],
) {
    for (index, sums) in sums.chunks_mut(POWERS).enumerate() {
        let done = index * POWERS;
        match sums.len() {
            1 => add_powers::<S, 1>(simd, derivatives, values, done, sums),
            2..=4 => add_powers::<S, 4>(simd, derivatives, values, done, sums),
            5 | 6 => add_powers::<S, 6>(simd, derivatives, values, done, sums),
            7 => add_powers::<S, 7>(simd, derivatives, values, done, sums),
            _ => add_powers::<S, POWERS>(simd, derivatives, values, done, sums),
        }
    }
}

/// As `add_power_sums`, for up to N powers after the first `done`, which are summed in registers.
#[inline(always)]
fn add_powers<S: Simd, const N: usize>(
    simd: S,
    derivatives: &[S::f64s],
    values: &[S::f64s],
    done: usize,
    sums: &mut [S::f64s],
) {
    let mut totals = [simd.splat_f64s(0.0); N];
    for (&derivative, &value) in derivatives.iter().zip(values) {
        let mut term = derivative;
        for _ in 0..done {
            term = simd.mul_f64s(term, value);
        }
        // Steps of two powers halve the chain of products that each sum waits for.
        let square = simd.mul_f64s(value, value);
        for q in 0..N {
            if q % 2 == 0 {
                totals[q] = simd.mul_add_e_f64s(term, value, totals[q]);
            } else {
                term = simd.mul_f64s(term, square);
                totals[q] = simd.add_f64s(totals[q], term);
            }
        }
    }
    for (sum, total) in sums.iter_mut().zip(totals) {
        *sum = simd.add_f64s(*sum, total);
    }
}

/// `sums[i · n_rows + k] += Σ_t slopes[i][t] · tile[k][t]`, for N units and up to two rows k.
#[inline(always)]
fn correlate<S: Simd, const N: usize>(
    simd: S,
    slopes: &[f64],
    tile: &Tile,
    first_row: usize,
    n_rows: usize,
    sums: &mut [S::f64s],
) {
    let len = tile.padded() / (UNROLL * S::F64_LANES);
    let (mut units, mut rows) = ([&[][..]; N], [&[][..]; ROWS]);
    for i in 0..N {
        units[i] = &S::as_simd_f64s(&slopes[i * STRIDE..]).0.as_chunks::<UNROLL>().0[..len];
    }
    for k in 0..ROWS {
        rows[k] = &tile.groups::<S>((first_row + k).min(n_rows - 1))[..len];
    }
    let mut products = [[simd.splat_f64s(0.0); ROWS]; N];
    for group in 0..len {
        for t in 0..UNROLL {
            let samples = [rows[0][group][t], rows[1][group][t]];
            for i in 0..N {
                for k in 0..ROWS {
                    products[i][k] =
                        simd.mul_add_e_f64s(units[i][group][t], samples[k], products[i][k]);
                }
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
