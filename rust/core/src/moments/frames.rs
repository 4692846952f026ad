//! Cutting a block into frames for the FFT.
//!
//! A correlation over some rows, at lags up to c, reaches into the c rows before them. It equals
//! the correlation of the window `[context, rows]` with zeros around it, less that of the window
//! `[context]`. This holds for lags of either sign, so one cross-spectrum serves a pair of
//! sequences both ways. Windows are packed into frames, each after c zeros.

use ndarray::s;

use crate::block::{Block, Run};
use crate::filters::relevant_start;

/// The rows of one window, and where in its frame their context starts.
pub struct Window {
    rows: Run,
    offset: usize,
}

pub type Frame = Vec<Window>;

/// The frames to add and the frames to subtract.
pub fn cut(runs: &[Run], length: usize, context: usize) -> (Vec<Frame>, Vec<Frame>) {
    let (mut added, mut subtracted) = (Packer::new(length, context), Packer::new(length, context));
    for run in runs {
        let mut start = run.start;
        while start < run.end {
            let len = added.room(context.max(1)).min(run.end - start);
            added.place(start..start + len);
            if context > 0 {
                subtracted.room(0);
                subtracted.place(start..start);
            }
            start += len;
        }
    }
    (added.frames, subtracted.frames)
}

struct Packer {
    frames: Vec<Frame>,
    length: usize,
    context: usize,
    used: usize,
}

impl Packer {
    fn new(length: usize, context: usize) -> Self {
        Self { frames: Vec::new(), length, context, used: length + 1 }
    }

    /// The rows that the next window can hold, in a new frame if `least` would not fit.
    fn room(&mut self, least: usize) -> usize {
        if self.used + 2 * self.context + least > self.length {
            self.frames.push(Frame::new());
            self.used = 0;
        }
        self.length - self.used - 2 * self.context
    }

    fn place(&mut self, rows: Run) {
        let offset = self.used + self.context;
        self.used = offset + self.context + rows.len();
        let last = self.frames.len() - 1;
        self.frames[last].push(Window { rows, offset });
    }
}

/// A signal that frames are filled from.
#[derive(Clone, Copy)]
pub enum Source {
    Input(usize),
    /// An output on the rows, and zero on their context.
    Output(usize),
    /// One on the rows, and zero on their context.
    Constant,
}

/// Writes one source's windows to `out`, and zeros between them.
pub fn fill(block: &Block, frame: &[Window], context: usize, source: Source, out: &mut [f64]) {
    out.fill(0.0);
    for Window { rows, offset } in frame {
        let window = &mut out[*offset..][..context + rows.len()];
        match source {
            Source::Input(input) => read_lagged(block, input, rows.clone(), context, window),
            Source::Output(output) => block.y_units[output]
                .convert(block.y.slice(s![rows.clone(), output]), &mut window[context..]),
            Source::Constant => window[context..].fill(1.0),
        }
    }
}

/// Writes what lag 0 of one input shows at `context` rows before `rows`, then at `rows`.
pub fn read_lagged(block: &Block, input: usize, rows: Run, context: usize, out: &mut [f64]) {
    let channel = &block.filters.channels[input];
    let depth = context + channel.delay;
    let known = rows.start - relevant_start(block.x.slice(s![..rows.start, ..]), depth);
    let (resting, read) = out.split_at_mut(depth.saturating_sub(known).min(out.len()));
    resting.fill(channel.rest);
    let first = rows.start - known.min(depth);
    channel.units.convert(block.x.slice(s![first..first + read.len(), input]), read);
}
