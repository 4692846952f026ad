//! The rows at which a readout departs most from its linear part, and its errors there.

use rayon::prelude::*;

use crate::block::{Block, Run};
use crate::predict::Readout;
use crate::vector::layer::Layer;
use crate::vector::tile::LENGTH;

pub struct Extremes {
    /// The `[departure, error]` of some rows, in no order.
    pub rows: Vec<[f64; 2]>,
    /// Over all rows: the readout's range, and its summed squared error.
    pub low: f64,
    pub high: f64,
    pub squares: f64,
}

impl Extremes {
    fn new() -> Self {
        Self { rows: Vec::new(), low: f64::INFINITY, high: f64::NEG_INFINITY, squares: 0.0 }
    }

    /// Keeps the `count` rows that depart most. Returns a departure that no later row need be under.
    fn cut(&mut self, count: usize) -> f64 {
        if self.rows.len() <= count {
            return 0.0;
        }
        let next = self.rows.select_nth_unstable_by(count, |a, b| b[0].total_cmp(&a[0])).1[0];
        self.rows.truncate(count);
        next
    }
}

/// At most `count` rows. The block has one output, and `linear` one sum.
pub fn extremes(block: &Block, readout: &Readout, linear: &Layer, count: usize) -> Extremes {
    // Few rows of a long task get past its threshold.
    let tasks = block.tasks(block.task_rows(readout.cost()).max(16 * count));
    let parts = tasks.par_iter().map(|runs| of_runs(block, runs, readout, linear, count));
    let mut all = Extremes::new();
    for part in parts.collect::<Vec<_>>() {
        all.rows.extend(part.rows);
        (all.low, all.high) = (all.low.min(part.low), all.high.max(part.high));
        all.squares += part.squares;
    }
    all.cut(count);
    all
}

fn of_runs(
    block: &Block,
    runs: &[Run],
    readout: &Readout,
    linear: &Layer,
    count: usize,
) -> Extremes {
    let (mut found, mut threshold) = (Extremes::new(), -1.0);
    let (mut values, mut straight) = ([0.0; LENGTH], [0.0; LENGTH]);
    block.walk(runs, linear.n_rows, |tile| {
        readout.evaluate(tile, &mut values);
        linear.apply(tile, &mut straight);
        let (mut low, mut high, mut squares) = (found.low, found.high, 0.0);
        for ((&value, straight), y) in
            values[..tile.len].iter().zip(&straight).zip(tile.row(linear.n_rows))
        {
            let (departure, error) = ((value - straight).abs(), y - value);
            low = if value < low { value } else { low };
            high = if value > high { value } else { high };
            squares += error * error;
            if departure > threshold || departure.is_nan() {
                found.rows.push([departure, error]);
            }
        }
        (found.low, found.high, found.squares) = (low, high, found.squares + squares);
        if found.rows.len() > 2 * count {
            threshold = found.cut(count);
        }
    });
    found.cut(count);
    found
}
