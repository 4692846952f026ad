//! State-space networks. With the *row* `r = [s, x, 1, w]`:
//!
//! ```text
//! z = mix · [s, x, 1]        w = g(z)        [s(n + 1), y] = matrix · r
//! ```
//!
//! In *innovation form*, `gain · e` is added to the next state, where e is the measured output less
//! y, or zero if none was measured.
//!
//! The parameters are `matrix`, `mix`, each curve's coefficients and any `gain`, in that order.
//! Samples come as *stretches* that lie end to end, each with its own starting state, and each is
//! one task.

mod adjoint;
mod curve;
mod kalman;
pub mod lanes;
mod normal;

use std::ops::Range;

use rayon::prelude::*;

use curve::Point;
pub use kalman::Belief;
pub use normal::Weighting;

const BAND: usize = 8;

pub struct Dynamics {
    pub n_states: usize,
    pub n_inputs: usize,
    pub n_outputs: usize,
    /// Where each unit's coefficients lie in `parameters`.
    curves: Vec<Range<usize>>,
    /// Where the gain lies in them. Without one, this is empty.
    gain: Range<usize>,
    pub parameters: Vec<f64>,
    /// `matrix` again, as the columns of each band of rows, so that a step runs on vectors.
    bands: Vec<[f64; BAND]>,
    /// And `mix`.
    mix_bands: Vec<[f64; BAND]>,
}

/// Row-major inputs, the first row of each stretch and the end of the last, and starting states.
#[derive(Clone, Copy)]
pub struct Stretches<'a> {
    pub x: &'a [f64],
    pub bounds: &'a [usize],
    pub starts: &'a [f64],
    /// The measured outputs, with NaN where there is none. Without them, the gain has no effect.
    pub y: Option<&'a [f64]>,
}

impl Stretches<'_> {
    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    fn rows(&self, index: usize) -> Range<usize> {
        self.bounds[index]..self.bounds[index + 1]
    }
}

/// All that one sample computes.
struct Step {
    row: Vec<f64>,
    points: Vec<Point>,
    /// The next state, then the outputs.
    next: Vec<f64>,
    /// The errors that the gain acted on, with NaN for those that it did not.
    errors: Vec<f64>,
}

impl Dynamics {
    /// `None` unless the parameters are as many as the sizes call for.
    pub fn new(
        [n_states, n_inputs, n_outputs]: [usize; 3],
        curve_sizes: &[usize],
        parameters: Vec<f64>,
    ) -> Option<Self> {
        let (n_linear, n_units) = (n_states + n_inputs + 1, curve_sizes.len());
        let mut end = (n_states + n_outputs) * (n_linear + n_units) + n_units * n_linear;
        let mut curves = Vec::new();
        for size in curve_sizes {
            curves.push(end..end + size);
            end += size;
        }
        let (gain, sizes) = (end..parameters.len(), [end, end + n_states * n_outputs]);
        if !sizes.contains(&parameters.len()) || curve_sizes.iter().any(|&size| size < 4) {
            return None;
        }
        let (height, width) = (n_states + n_outputs, n_linear + n_units);
        let bands = banded(&parameters, height, width);
        let mix_bands = banded(&parameters[height * width..], n_units, n_linear);
        Some(Self { n_states, n_inputs, n_outputs, curves, gain, parameters, bands, mix_bands })
    }

    /// The entries of the row before the units' own.
    #[inline(always)]
    fn n_linear(&self) -> usize {
        self.n_states + self.n_inputs + 1
    }

    #[inline(always)]
    fn width(&self) -> usize {
        self.n_linear() + self.curves.len()
    }

    #[inline(always)]
    fn matrix(&self) -> &[f64] {
        &self.parameters[..(self.n_states + self.n_outputs) * self.width()]
    }

    /// Where one unit's row of `mix` lies in `parameters`.
    #[inline(always)]
    fn mix(&self, unit: usize) -> Range<usize> {
        let first = self.matrix().len() + unit * self.n_linear();
        first..first + self.n_linear()
    }

    /// Each state's gain for one output, or nothing if there is no gain.
    #[inline(always)]
    fn gains(&self, output: usize) -> impl Iterator<Item = f64> {
        self.parameters[self.gain.clone()].iter().skip(output).step_by(self.n_outputs).copied()
    }

    fn begin(&self, stretches: Stretches, index: usize) -> Step {
        self.step_from(&stretches.starts[index * self.n_states..][..self.n_states])
    }

    fn step_from(&self, state: &[f64]) -> Step {
        let mut next = state.to_vec();
        next.resize(self.n_states + self.n_outputs, 0.0);
        let points = vec![Point::default(); self.curves.len()];
        Step { row: vec![1.0; self.width()], points, next, errors: vec![f64::NAN; self.n_outputs] }
    }

    /// Moves `step` on to row `n`, and corrects the next state by any measured output.
    #[inline(always)]
    fn advance(&self, step: &mut Step, stretches: Stretches, n: usize) {
        self.predict(step, stretches.x, n);
        let Some(y) = stretches.y.filter(|_| !self.gain.is_empty()) else { return };
        for (output, measured) in y[n * self.n_outputs..][..self.n_outputs].iter().enumerate() {
            let error = measured - step.next[self.n_states + output];
            step.errors[output] = error;
            if !error.is_nan() {
                step.next.iter_mut().zip(self.gains(output)).for_each(|(s, k)| *s += k * error);
            }
        }
    }

    /// Moves `step` on to row `n` of `x`.
    #[inline(always)]
    fn predict(&self, step: &mut Step, x: &[f64], n: usize) {
        let inputs = &x[n * self.n_inputs..][..self.n_inputs];
        let values = step.next[..self.n_states].iter().chain(inputs);
        values.enumerate().for_each(|(index, value)| step.row[index] = *value);
        let n_linear = self.n_linear();
        for (index, band) in self.mix_bands.chunks_exact(n_linear).enumerate() {
            let z = band_times(band, &step.row);
            for unit in index * BAND..self.curves.len().min((index + 1) * BAND) {
                let point = curve::at(&self.parameters[self.curves[unit].clone()], z[unit % BAND]);
                step.points[unit] = point;
                step.row[n_linear + unit] = point.value;
            }
        }
        for (next, band) in step.next.chunks_mut(BAND).zip(self.bands.chunks_exact(self.width())) {
            next.iter_mut().zip(band_times(band, &step.row)).for_each(|(next, sum)| *next = sum);
        }
    }

    /// Writes each sample's outputs, followed by its row if `out` has `with_rows`. Returns the
    /// state after each stretch.
    pub fn simulate(&self, stretches: Stretches, with_rows: bool, mut out: &mut [f64]) -> Vec<f64> {
        let n_columns = self.n_columns(with_rows);
        let parts: Vec<_> = (0..stretches.count())
            .filter_map(|index| out.split_off_mut(..stretches.rows(index).len() * n_columns))
            .collect();
        let run = |(index, part): (usize, &mut [f64])| {
            let mut step = self.begin(stretches, index);
            let samples = stretches.rows(index).zip(part.chunks_exact_mut(n_columns));
            dispatch!(|_simd| for (n, out) in samples {
                self.advance(&mut step, stretches, n);
                let values = step.next[self.n_states..].iter().chain(&step.row);
                out.iter_mut().zip(values).for_each(|(out, value)| *out = *value);
            });
            step.next.truncate(self.n_states);
            step.next
        };
        match parts.len() {
            // A live block is one stretch, and should not wait for another thread.
            1 => parts.into_iter().enumerate().flat_map(run).collect(),
            _ => parts.into_par_iter().enumerate().flat_map_iter(run).collect(),
        }
    }

    pub fn n_columns(&self, with_rows: bool) -> usize {
        self.n_outputs + usize::from(with_rows) * self.width()
    }
}

fn banded(matrix: &[f64], height: usize, width: usize) -> Vec<[f64; BAND]> {
    let entry = |i: usize, j: usize| if i < height { matrix[i * width + j] } else { 0.0 };
    let places = (0..height).step_by(BAND).flat_map(|i| (0..width).map(move |j| (i, j)));
    places.map(|(i, j)| std::array::from_fn(|k| entry(i + k, j))).collect()
}

#[inline(always)]
fn band_times(band: &[[f64; BAND]], values: &[f64]) -> [f64; BAND] {
    let mut sums = [0.0; BAND];
    band.iter().zip(values).for_each(|(column, &value)| add_scaled(&mut sums, value, column));
    sums
}

#[inline(always)]
fn dot(weights: &[f64], values: &[f64]) -> f64 {
    weights.iter().zip(values).map(|(weight, value)| weight * value).sum()
}

#[inline(always)]
fn add_scaled(sums: &mut [f64], factor: f64, values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
