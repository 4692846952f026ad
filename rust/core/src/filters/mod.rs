//! Filter banks that turn input samples into basis outputs, with state that carries across blocks.

mod cascade;
mod finite;

use ndarray::{ArrayView1, ArrayView2, Axis};

pub use cascade::Cascade;
pub use finite::Finite;

use crate::vector::tile::{GROUP, LENGTH, STRIDE, Tile};

/// The functions of one input.
#[derive(Clone)]
pub enum Bank {
    Taps(usize),
    Finite(Finite),
    Cascade(Cascade),
}

impl Bank {
    pub fn width(&self) -> usize {
        match self {
            Self::Taps(n_lags) => *n_lags,
            Self::Finite(bank) => bank.n_functions,
            Self::Cascade(bank) => bank.n_functions,
        }
    }

    /// The past samples that the bank reads from the delay line.
    fn lookback(&self) -> usize {
        match self {
            Self::Taps(n_lags) => n_lags - 1,
            Self::Finite(bank) => bank.n_lags - 1,
            Self::Cascade(_) => 0,
        }
    }
}

/// The map between a signal in the user's units and the value `(signal - centre) / scale`.
#[derive(Clone, Copy)]
pub struct Units {
    pub centre: f64,
    pub scale: f64,
}

impl Units {
    pub const UNCHANGED: Self = Self { centre: 0.0, scale: 1.0 };

    /// Writes `signal` to `out` in inner units.
    #[inline]
    pub fn convert(self, signal: ArrayView1<f64>, out: &mut [f64]) {
        let (centre, gain) = (self.centre, self.scale.recip());
        match signal.as_slice() {
            Some(contiguous) => dispatch!(|_simd| {
                for (out, value) in out.iter_mut().zip(contiguous) {
                    *out = (value - centre) * gain;
                }
            }),
            None => out.iter_mut().zip(signal).for_each(|(out, v)| *out = (v - centre) * gain),
        }
    }
}

/// One input with its bank.
#[derive(Clone)]
pub struct Channel {
    pub bank: Bank,
    pub delay: usize,
    pub units: Units,
    /// The level, in inner units, that the input is taken to have held before a record.
    pub rest: f64,
    /// Recent samples, oldest first, up to `head`. They slide to the front when the line is full.
    line: Vec<f64>,
    head: usize,
}

impl Channel {
    pub fn new(bank: Bank, delay: usize, units: Units, rest: f64) -> Self {
        // A finite bank reads whole groups, and so up to one group past the head.
        let line = vec![0.0; 2 * (delay + bank.lookback()) + LENGTH + GROUP];
        let mut channel = Self { bank, delay, units, rest, line, head: 0 };
        channel.reset();
        channel
    }

    fn memory(&self) -> usize {
        self.delay + self.bank.lookback()
    }

    fn depth(&self) -> usize {
        match &self.bank {
            Bank::Cascade(cascade) => self.delay + cascade.tail,
            _ => self.memory(),
        }
    }

    fn reset(&mut self) {
        self.head = self.memory();
        self.line[..self.head].fill(self.rest);
        if let Bank::Cascade(cascade) = &mut self.bank {
            cascade.settle(self.rest);
        }
    }

    /// Takes up to a tile of samples. Returns the bank, and the line from its oldest lag on.
    fn push(&mut self, x: ArrayView1<f64>) -> (&mut Bank, &[f64]) {
        let (len, memory) = (x.len(), self.memory());
        if self.head + len + GROUP > self.line.len() {
            self.line.copy_within(self.head - memory..self.head, 0);
            self.head = memory;
        }
        self.units.convert(x, &mut self.line[self.head..self.head + len]);
        self.head += len;
        (&mut self.bank, &self.line[self.head - len - memory..])
    }
}

/// Where a piece of samples goes in a tile.
#[derive(Clone, Copy)]
pub enum Place {
    /// After this many samples from other pieces.
    After(usize),
    /// By itself, with padding that will not be zeroed. All of an input's taps can then be
    /// overlapping views of one copy, which stays in the first-level cache.
    Alone,
}

/// The banks of all inputs. Their outputs are numbered input by input.
#[derive(Clone)]
pub struct Filters {
    pub channels: Vec<Channel>,
}

impl Filters {
    /// For samples that are basis outputs already: each column is passed on as it is.
    pub fn passing(width: usize) -> Self {
        Self { channels: vec![Channel::new(Bank::Taps(1), 0, Units::UNCHANGED, 0.0); width] }
    }

    /// The number of basis outputs.
    pub fn width(&self) -> usize {
        self.channels.iter().map(|channel| channel.bank.width()).sum()
    }

    /// The past samples that decide the present outputs, to within rounding.
    pub fn depth(&self) -> usize {
        self.channels.iter().map(Channel::depth).max().unwrap_or(0)
    }

    /// The lags of each input, if every bank is taps.
    pub fn taps(&self) -> Option<Vec<usize>> {
        let lags = |channel: &Channel| match channel.bank {
            Bank::Taps(n_lags) => Some(n_lags),
            _ => None,
        };
        self.channels.iter().map(lags).collect()
    }

    pub fn reset(&mut self) {
        self.channels.iter_mut().for_each(Channel::reset);
    }

    /// Every number that the next outputs depend on, in a fixed order.
    pub fn state(&mut self) -> Vec<&mut f64> {
        let mut values = Vec::new();
        for channel in &mut self.channels {
            let recent = channel.head - channel.memory()..channel.head;
            values.extend(&mut channel.line[recent]);
            if let Bank::Cascade(cascade) = &mut channel.bank {
                values.extend(cascade.state());
            }
        }
        values
    }

    /// Filters up to a tile of samples without gaps. Output j goes to row `1 + j`.
    pub fn advance(&mut self, x: ArrayView2<f64>, tile: &mut Tile, place: Place) {
        let (len, mut first) = (x.nrows(), 1);
        for (channel, column) in self.channels.iter_mut().zip(x.axis_iter(Axis(1))) {
            let (width, origin) = (channel.bank.width(), first * STRIDE);
            let at = if let Place::After(before) = place { before } else { 0 };
            let (rows, starts) =
                (&mut tile.values[origin + at..], &mut tile.starts[first..][..width]);
            first += width;
            if matches!(channel.bank, Bank::Taps(1)) && channel.delay == 0 {
                channel.units.convert(column, rows);
                continue;
            }
            let (bank, recent) = channel.push(column);
            match (bank, place) {
                (Bank::Taps(_), Place::Alone) => {
                    rows[..width - 1 + len].copy_from_slice(&recent[..width - 1 + len]);
                    starts.iter_mut().rev().zip(origin..).for_each(|(start, at)| *start = at);
                }
                (Bank::Taps(_), Place::After(_)) => {
                    for (lag, start) in starts.iter_mut().enumerate() {
                        *start = origin + lag * STRIDE;
                        let lagged = &recent[width - 1 - lag..][..len];
                        match lagged {
                            // A sample of scattered rows would otherwise call `memcpy` for each value.
                            [value] => rows[lag * STRIDE] = *value,
                            _ => rows[lag * STRIDE..][..len].copy_from_slice(lagged),
                        }
                    }
                }
                (Bank::Finite(bank), _) => bank.filter(recent, len, rows),
                (Bank::Cascade(bank), _) => bank.filter(&recent[..len], Some(rows)),
            }
        }
    }

    /// Moves the state past `x`, whose outputs nobody wants. A gap restarts the filters from rest.
    /// Only each input's last `depth` samples are read, which lets a task start anywhere in a block.
    pub fn skip(&mut self, x: ArrayView2<f64>) {
        let start = relevant_start(x, self.depth());
        for (channel, column) in self.channels.iter_mut().zip(x.columns()) {
            let start = start.max(x.nrows().saturating_sub(channel.depth()));
            if start > 0 {
                channel.reset();
            }
            for piece in column.split_at(Axis(0), start).1.axis_chunks_iter(Axis(0), LENGTH) {
                if let (Bank::Cascade(bank), recent) = channel.push(piece) {
                    bank.filter(&recent[..piece.len()], None);
                }
            }
        }
    }
}

/// Whether a row of inputs is a gap, which is also how records are kept apart.
pub fn is_gap(row: ArrayView1<f64>) -> bool {
    row.iter().any(|value| value.is_nan())
}

/// The first row of `x` that is within `depth` of its end and after its last gap.
pub fn relevant_start(x: ArrayView2<f64>, depth: usize) -> usize {
    let earliest = x.nrows().saturating_sub(depth.max(1));
    (earliest..x.nrows()).rfind(|&row| is_gap(x.row(row))).map_or(earliest, |gap| gap + 1)
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn taps_are_delayed_scaled_and_restart_after_a_gap() {
        let channel = Channel::new(Bank::Taps(2), 1, Units { centre: 1.0, scale: 2.0 }, -7.0);
        for place in [Place::Alone, Place::After(0)] {
            let (mut filters, mut tile) =
                (Filters { channels: vec![channel.clone()] }, Tile::new(3));
            filters.skip(array![[9.0], [f64::NAN], [3.0]].view());
            filters.advance(array![[5.0], [7.0]].view(), &mut tile, place);
            tile.len = 2;
            assert_eq!([&tile.row(1)[..2], &tile.row(2)[..2]], [[1.0, 2.0], [-7.0, 1.0]]);
        }
    }
}
