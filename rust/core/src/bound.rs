//! A limit on how far a readout may depart from its linear part.

use ndarray::ArrayView2;

use crate::vector::layer::Layer;
use crate::vector::tile::{LENGTH, Tile};

pub struct Bound {
    linear: Layer,
    limit: f64,
    /// The bound never lowers a value to under the first, nor raises one to over the second.
    range: (f64, f64),
}

impl Bound {
    /// `linear` is one row: the constant, then the weight of each basis output.
    pub fn new(linear: ArrayView2<f64>, limit: f64, range: (f64, f64)) -> Self {
        Self { linear: Layer::new(linear), limit, range }
    }

    pub fn cost(&self) -> usize {
        self.linear.n_rows + 4
    }

    /// Limits the readout's `values` at the tile's samples. One that overflowed becomes finite.
    pub fn apply(&self, tile: &Tile, values: &mut [f64; LENGTH]) {
        let mut linear = [0.0; LENGTH];
        self.linear.apply(tile, &mut linear);
        dispatch!(|_simd| {
            for (value, linear) in values[..tile.len].iter_mut().zip(linear) {
                let low = (linear - self.limit).min(self.range.1);
                let high = (linear + self.limit).max(self.range.0);
                *value = value.max(low).min(high);
            }
        });
    }
}
