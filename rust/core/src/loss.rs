//! The losses, in the one form that Gauss–Newton needs.

use pulp::Simd;

use crate::sigmoid::{Sigmoid, decay, ln_1p};
use crate::vector::tile::{Aligned, LENGTH, Tile};

#[derive(Clone, Copy)]
pub enum Loss {
    /// `(output - y)²`
    Squared,
    /// `e²` for an error e within this threshold δ, and `2 δ |e| - δ²` beyond it.
    Huber(f64),
    /// The deviance `2 (ln(1 + e^f) - y f)` of the log-odds f. An output sigmoid plays no part.
    Logistic,
    /// The deviance `2 (e^f - y + y (ln y - f))` of the log of a count's mean.
    Poisson,
}

/// For each sample, half the loss has the derivative `root · residual` in f, and the Gauss–Newton
/// curvature `root²`. Both carry the root of its weight, and are zero in the padding.
pub(crate) struct Errors {
    pub roots: Aligned,
    pub residuals: Aligned,
    /// The losses so far, summed by position in the tile.
    losses: Aligned,
}

impl Errors {
    pub fn new() -> Self {
        let row = || Aligned::zeros(LENGTH);
        Self { roots: row(), residuals: row(), losses: row() }
    }

    pub fn total_loss(&self) -> f64 {
        self.losses.iter().sum()
    }

    /// Compares `total`, or its `output` sigmoid, with the tile's last row. Overwrites `total`.
    /// With `has_offset`, the row before that is first added to `total`.
    pub fn measure(
        &mut self,
        loss: Loss,
        output: Option<Sigmoid>,
        has_offset: bool,
        tile: &Tile,
        total: &mut [f64],
    ) {
        let (len, mut has_slopes) = (tile.padded(), false);
        if has_offset {
            total.iter_mut().zip(tile.row(tile.n_rows() - 2)).for_each(|(f, offset)| *f += offset);
        }
        if let (Loss::Squared | Loss::Huber(_), Some(output)) = (loss, output) {
            output.apply(&mut total[..len], &mut self.roots);
            has_slopes = true;
        }
        dispatch!(|simd| self.compare(simd, loss, has_slopes, tile, total))
    }

    /// With `has_slopes`, the roots hold the slopes of an output sigmoid.
    #[inline(always)]
    fn compare<S: Simd>(&mut self, _: S, loss: Loss, has_slopes: bool, tile: &Tile, total: &[f64]) {
        let len = tile.padded();
        let (shares, y, f) = (tile.roots(), tile.row(tile.n_rows() - 1), &total[..len]);
        let (roots, residuals) = (&mut self.roots[..len], &mut self.residuals[..len]);
        let losses = &mut self.losses[..len];
        match loss {
            Loss::Squared => {
                for t in 0..len {
                    roots[t] = if has_slopes { roots[t] * shares[t] } else { shares[t] };
                    residuals[t] = (f[t] - y[t]) * shares[t];
                    losses[t] += residuals[t] * residuals[t];
                }
            }
            Loss::Huber(threshold) => {
                for t in 0..len {
                    // The curvature is that of the parabola which touches the loss from above.
                    let error = f[t] - y[t];
                    let within = error.abs().min(threshold);
                    let root = (threshold / error.abs().max(threshold)).sqrt() * shares[t];
                    roots[t] = if has_slopes { roots[t] * root } else { root };
                    residuals[t] = error * root;
                    losses[t] += within * (2.0 * error.abs() - within) * shares[t] * shares[t];
                }
            }
            Loss::Logistic => {
                for t in 0..len {
                    // The odds are those of the less likely class, so nothing overflows.
                    let root_odds = decay::<S>(0.5 * f[t].abs()).0;
                    let odds = root_odds * root_odds;
                    let likelier = 1.0 / (1.0 + odds);
                    let (wrong, sign) = if f[t] > 0.0 { (1.0 - y[t], -1.0) } else { (-y[t], 1.0) };
                    roots[t] = root_odds * likelier * shares[t];
                    residuals[t] = (wrong * (1.0 + odds) + sign * odds) / root_odds * shares[t];
                    losses[t] += 2.0 * (wrong * f[t] + ln_1p::<S>(odds)) * shares[t] * shares[t];
                }
            }
            Loss::Poisson => {
                for t in 0..len {
                    let small = decay::<S>(0.5 * f[t].abs()).0;
                    let root = if f[t] > 0.0 { 1.0 / small } else { small };
                    let excess = root * root - y[t];
                    roots[t] = root * shares[t];
                    residuals[t] = excess / root * shares[t];
                    losses[t] += 2.0 * (excess - y[t] * f[t]) * shares[t] * shares[t];
                }
                // Most counts are 0 or 1, and need no logarithm.
                for t in (0..tile.len).filter(|&t| y[t] > 1.0) {
                    losses[t] += 2.0 * y[t] * y[t].ln() * shares[t] * shares[t];
                }
            }
        }
    }
}
