//! Large networks, simulated on many stretches at once for stochastic gradients.
//!
//! Each stretch has one lane of a vector of `f32`, so a step is two small matrix products whose
//! weights are broadcast. The equations are those of [`super`], with no gain, and every unit has the
//! curve of [`sigmoid`]. One vector's stretches are one task, and tasks are added in order.

use pulp::Simd;
use pulp::bytemuck::cast_slice_mut;
use rayon::prelude::*;

use crate::vector::tile::Aligned;

/// The rows of a matrix that are multiplied at once.
const BAND: usize = 8;
/// The samples whose products are summed in registers.
const BLOCK: usize = 32;
/// The weights' gradients are summed in tiles of so many rows and columns.
const ROWS: usize = 3;
const COLUMNS: usize = 4;
/// Adding and subtracting this zeroes what would otherwise decay to a denormal, which is slow.
const FLUSH: f32 = 1e-12;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub n_states: usize,
    pub n_inputs: usize,
    pub n_outputs: usize,
    pub n_units: usize,
    /// The samples in each stretch.
    pub length: usize,
}

impl Sizes {
    fn n_linear(&self) -> usize {
        self.n_states + self.n_inputs + 1
    }

    fn width(&self) -> usize {
        self.n_linear() + self.n_units
    }

    fn height(&self) -> usize {
        self.n_states + self.n_outputs
    }

    /// The entries of `matrix` and of `mix`.
    pub fn n_weights(&self) -> usize {
        self.height() * self.width() + self.n_units * self.n_linear()
    }

    /// A sample is kept as its row and then its units' slopes. An odd stride spreads over the cache.
    fn stride(&self) -> usize {
        (self.width() + self.n_units.max(COLUMNS)) | 1
    }
}

/// Stretches of one length, and what their latest simulation left for its adjoint.
pub struct Lanes {
    pub sizes: Sizes,
    pub count: usize,
    n_lanes: usize,
    weights: Vec<f32>,
    histories: Vec<Aligned>,
}

impl Lanes {
    pub fn new(sizes: Sizes, count: usize) -> Self {
        let weights = vec![0.0; sizes.n_weights()];
        Self { sizes, count, n_lanes: 0, weights, histories: Vec::new() }
    }

    /// `x` and `y` are `(count, length, channels)`. Each stretch's state is moved on to its end.
    pub fn simulate(&mut self, weights: &[f32], x: &[f32], states: &mut [f32], y: &mut [f32]) {
        let sizes = self.sizes;
        let n_lanes = dispatch!(|simd| lanes_of(simd));
        if n_lanes != self.n_lanes {
            let len = (sizes.length * sizes.stride() * n_lanes).div_ceil(2);
            self.histories =
                (0..self.count.div_ceil(n_lanes)).map(|_| Aligned::zeros(len)).collect();
            self.n_lanes = n_lanes;
        }
        self.weights.copy_from_slice(weights);
        let (matrix, mix) = weights.split_at(sizes.height() * sizes.width());
        let matrix =
            Banded::new(sizes.height(), sizes.width(), |i, j| matrix[i * sizes.width() + j]);
        let mix =
            Banded::new(sizes.n_units, sizes.n_linear(), |i, j| mix[i * sizes.n_linear() + j]);
        let samples = n_lanes * sizes.length;
        let inputs = x.par_chunks(samples * sizes.n_inputs);
        let outputs = y.par_chunks_mut(samples * sizes.n_outputs);
        let states = states.par_chunks_mut(n_lanes * sizes.n_states);
        (&mut self.histories, inputs, states, outputs).into_par_iter().for_each(
            |(history, x, states, y)| {
                dispatch!(|simd| forward(simd, sizes, [&matrix, &mix], history, x, states, y))
            },
        );
    }

    /// Whether there is a simulation for [`Self::pull_back`], on the present instruction set.
    pub fn has_simulated(&self) -> bool {
        self.n_lanes == dispatch!(|simd| lanes_of(simd))
    }

    /// The gradient of `Σ cotangents · y` in the weights, with the starting states held.
    pub fn pull_back(&mut self, cotangents: &[f32]) -> Vec<f64> {
        let sizes = self.sizes;
        let (n, width, n_linear) = (sizes.n_states, sizes.width(), sizes.n_linear());
        let (matrix, mix) = self.weights.split_at(sizes.height() * width);
        // The slopes of `[s(n + 1), y]` give those of w. Those and the slopes of z give those of s.
        let to_units =
            Banded::new(sizes.n_units, sizes.height(), |i, j| matrix[j * width + n_linear + i]);
        let to_states = Banded::new(n, sizes.height() + sizes.n_units, |i, j| {
            j.checked_sub(sizes.height())
                .map_or_else(|| matrix[j * width + i], |unit| mix[unit * n_linear + i])
        });
        let parts = cotangents.par_chunks(self.n_lanes * sizes.length * sizes.n_outputs);
        let parts: Vec<_> = (&mut self.histories, parts)
            .into_par_iter()
            .map(|(history, part)| {
                dispatch!(|simd| backward(simd, sizes, [&to_units, &to_states], history, part))
            })
            .collect();
        let mut total = vec![0.0; sizes.n_weights()];
        for part in parts {
            total.iter_mut().zip(part).for_each(|(sum, value)| *sum += f64::from(value));
        }
        total
    }
}

#[inline(always)]
fn lanes_of<S: Simd>(_: S) -> usize {
    S::F32_LANES
}

#[inline(always)]
fn vectors<S: Simd>(buffer: &mut Aligned) -> &mut [S::f32s] {
    S::as_mut_simd_f32s(cast_slice_mut(buffer)).0
}

#[inline(always)]
fn room<S: Simd>(n_vectors: usize) -> Aligned {
    Aligned::zeros((n_vectors * S::F32_LANES).div_ceil(2))
}

#[inline(always)]
fn lanes<S: Simd>(vector: &mut S::f32s) -> &mut [f32] {
    cast_slice_mut(std::slice::from_mut(vector))
}

/// A matrix, as the columns of each band of rows.
struct Banded {
    bands: Vec<[f32; BAND]>,
    width: usize,
}

impl Banded {
    fn new(height: usize, width: usize, entry: impl Fn(usize, usize) -> f32) -> Self {
        let mut bands = vec![[0.0; BAND]; height.div_ceil(BAND) * width];
        for i in 0..height {
            (0..width).for_each(|j| bands[i / BAND * width + j][i % BAND] = entry(i, j));
        }
        Self { bands, width }
    }

    /// `out` has room for whole bands.
    #[inline(always)]
    fn multiply<S: Simd>(&self, simd: S, values: &[S::f32s], out: &mut [S::f32s]) {
        for (band, out) in self.bands.chunks_exact(self.width).zip(out.as_chunks_mut::<BAND>().0) {
            let mut sums = [simd.splat_f32s(0.0); BAND];
            for (column, &value) in band.iter().zip(values) {
                for k in 0..BAND {
                    sums[k] = simd.mul_add_e_f32s(simd.splat_f32s(column[k]), value, sums[k]);
                }
            }
            *out = sums;
        }
    }
}

#[inline(always)]
fn clamp<S: Simd>(simd: S, value: S::f32s, limit: f32) -> S::f32s {
    simd.max_f32s(simd.min_f32s(value, simd.splat_f32s(limit)), simd.splat_f32s(-limit))
}

/// The value and the slope of the spline with the coefficients `[-1, -1, -1, 1, 1, 1]`.
///
/// With c = z clamped to ±1, and d its excess over ±1/3, that is `9/4 (c - c³) + 27/8 d³`.
#[inline(always)]
fn sigmoid<S: Simd>(simd: S, z: S::f32s) -> (S::f32s, S::f32s) {
    let c = clamp(simd, z, 1.0);
    let d = simd.sub_f32s(c, clamp(simd, c, 1.0 / 3.0));
    let inner = simd.mul_f32s(simd.mul_f32s(c, c), simd.splat_f32s(-2.25));
    let outer = simd.mul_f32s(simd.mul_f32s(d, d), simd.splat_f32s(3.375));
    let steepest = simd.splat_f32s(2.25);
    let value = simd.mul_add_e_f32s(c, simd.add_f32s(steepest, inner), simd.mul_f32s(d, outer));
    (value, simd.mul_add_e_f32s(simd.add_f32s(inner, outer), simd.splat_f32s(3.0), steepest))
}

#[inline(always)]
fn flushed<S: Simd>(simd: S, value: S::f32s) -> S::f32s {
    simd.sub_f32s(simd.add_f32s(value, simd.splat_f32s(FLUSH)), simd.splat_f32s(FLUSH))
}

/// Puts entry `first + i` of each stretch's `stride` values in its lane of vector i.
#[inline(always)]
fn gather<S: Simd>(values: &[f32], stride: usize, first: usize, out: &mut [S::f32s]) {
    for (lane, stretch) in values.chunks_exact(stride).enumerate() {
        for (vector, value) in out.iter_mut().zip(&stretch[first..]) {
            lanes::<S>(vector)[lane] = *value;
        }
    }
}

#[inline(always)]
fn scatter<S: Simd>(vectors: &mut [S::f32s], values: &mut [f32], stride: usize, first: usize) {
    for (lane, stretch) in values.chunks_exact_mut(stride).enumerate() {
        for (vector, value) in vectors.iter_mut().zip(&mut stretch[first..]) {
            *value = lanes::<S>(vector)[lane];
        }
    }
}

#[inline(always)]
fn forward<S: Simd>(
    simd: S,
    sizes: Sizes,
    [matrix, mix]: [&Banded; 2],
    history: &mut Aligned,
    x: &[f32],
    states: &mut [f32],
    y: &mut [f32],
) {
    let Sizes { n_states: n, n_inputs: m, n_outputs: p, n_units, length } = sizes;
    let (mut next, mut z) = (room::<S>(sizes.height() + BAND), room::<S>(n_units + BAND));
    let (next, z) = (vectors::<S>(&mut next), vectors::<S>(&mut z));
    let history = vectors::<S>(history);
    gather::<S>(states, n, 0, &mut next[..n]);
    for (t, sample) in history.chunks_exact_mut(sizes.stride()).take(length).enumerate() {
        gather::<S>(x, length * m, t * m, &mut sample[n..n + m]);
        sample[n + m] = simd.splat_f32s(1.0);
    }
    for (t, sample) in history.chunks_exact_mut(sizes.stride()).take(length).enumerate() {
        let (row, slopes) = sample.split_at_mut(sizes.width());
        row.iter_mut().zip(&next[..n]).for_each(|(state, next)| *state = flushed(simd, *next));
        mix.multiply(simd, row, z);
        for ((w, slope), z) in row[sizes.n_linear()..].iter_mut().zip(slopes).zip(&*z) {
            (*w, *slope) = sigmoid(simd, *z);
        }
        matrix.multiply(simd, row, next);
        scatter::<S>(&mut next[n..n + p], y, length * p, t * p);
    }
    scatter::<S>(&mut next[..n], states, n, 0);
}

#[inline(always)]
fn backward<S: Simd>(
    simd: S,
    sizes: Sizes,
    [to_units, to_states]: [&Banded; 2],
    history: &mut Aligned,
    cotangents: &[f32],
) -> Vec<f32> {
    let Sizes { n_states: n, n_outputs: p, n_units, length, .. } = sizes;
    let (height, width, stride) = (sizes.height(), sizes.width(), sizes.stride());
    // Each sample of a block has the slopes in `[s(n + 1), y, z]`.
    let step = (height + n_units + ROWS) | 1;
    let mut buffers = [BLOCK * step, n + BAND, n_units + BAND].map(room::<S>);
    let [block, later, of_units] = buffers.each_mut().map(vectors::<S>);
    let history = &vectors::<S>(history)[..length * stride];
    let mut of_matrix = Products::new::<S>(height, width);
    let mut of_mix = Products::new::<S>(n_units, sizes.n_linear());
    for (index, samples) in history.chunks(BLOCK * stride).enumerate().rev() {
        let pairs = samples.chunks_exact(stride).zip(block.chunks_exact_mut(step));
        for (t, (sample, slopes)) in pairs.enumerate().rev() {
            gather::<S>(cotangents, length * p, (index * BLOCK + t) * p, &mut slopes[n..height]);
            slopes.iter_mut().zip(&later[..n]).for_each(|(s, later)| *s = flushed(simd, *later));
            to_units.multiply(simd, slopes, of_units);
            let units = of_units[..n_units].iter().zip(&sample[width..]);
            for (slope, (of_unit, curve)) in slopes[height..].iter_mut().zip(units) {
                *slope = simd.mul_f32s(*of_unit, *curve);
            }
            to_states.multiply(simd, slopes, later);
        }
        of_matrix.add(simd, (block, step, 0), (samples, stride));
        of_mix.add(simd, (block, step, height), (samples, stride));
    }
    [of_matrix.totals(simd), of_mix.totals(simd)].concat()
}

/// Sums of outer products, lane by lane and tile by tile.
struct Products {
    height: usize,
    width: usize,
    sums: Aligned,
}

impl Products {
    #[inline(always)]
    fn new<S: Simd>(height: usize, width: usize) -> Self {
        let size = height.next_multiple_of(ROWS) * width.next_multiple_of(COLUMNS);
        Self { height, width, sums: room::<S>(size) }
    }

    /// Each side comes with its stride, and the left with its first entry. Both have spare entries.
    #[inline(always)]
    fn add<S: Simd>(
        &mut self,
        simd: S,
        (left, step, first): (&[S::f32s], usize, usize),
        (right, stride): (&[S::f32s], usize),
    ) {
        let count = right.len() / stride;
        let n_bands = self.height.div_ceil(ROWS);
        let tiles = vectors::<S>(&mut self.sums).as_chunks_mut::<{ ROWS * COLUMNS }>().0;
        let mut panel = [[simd.splat_f32s(0.0); COLUMNS]; BLOCK];
        for (column, tiles) in tiles.chunks_exact_mut(n_bands.max(1)).enumerate() {
            for t in 0..count {
                panel[t].copy_from_slice(&right[t * stride + column * COLUMNS..][..COLUMNS]);
            }
            for (band, tile) in tiles.iter_mut().enumerate() {
                let mut sums = *tile;
                let at = first + band * ROWS;
                for (b, sample) in panel[..count].iter().zip(left.chunks_exact(step)) {
                    let a = &sample[at..at + ROWS];
                    for j in 0..COLUMNS {
                        for i in 0..ROWS {
                            let sum = &mut sums[i * COLUMNS + j];
                            *sum = simd.mul_add_e_f32s(a[i], b[j], *sum);
                        }
                    }
                }
                *tile = sums;
            }
        }
    }

    /// Summed over the lanes, row by row.
    #[inline(always)]
    fn totals<S: Simd>(&mut self, simd: S) -> Vec<f32> {
        let sums = vectors::<S>(&mut self.sums);
        let mut totals = Vec::with_capacity(self.height * self.width);
        for i in 0..self.height {
            for j in 0..self.width {
                let tile = j / COLUMNS * self.height.div_ceil(ROWS) + i / ROWS;
                let place = tile * ROWS * COLUMNS + i % ROWS * COLUMNS + j % COLUMNS;
                totals.push(simd.reduce_sum_f32s(sums[place]));
            }
        }
        totals
    }
}
