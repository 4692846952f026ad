//! Cutting a block into frames for the FFT.
//!
//! A correlation over some rows, at lags up to c, reaches into the c rows before them. It equals
//! the correlation of the window `[context, rows]` with zeros around it, less that of the window
//! `[context]`. This holds for lags of either sign, so one cross-spectrum serves a pair of
//! sequences both ways. The windows of each sign are laid on a tape, each after c zeros.
//!
//! A tape is cut into frames that overlap by c and have no padding. Their circular correlations
//! count each overlap twice, and wrongly join each frame's end to its start. Those two faults are
//! exactly the correlation of the overlaps laid end to end, last first. That is a far shorter tape,
//! which is cut in the same way and subtracted.

use ndarray::s;

use crate::block::{Block, Run};
use crate::filters::relevant_start;

/// `len` samples that lie at `at` on a tape. The first `before` are context for the rows from `row`.
#[derive(Clone, Copy)]
pub struct Stretch {
    at: usize,
    len: usize,
    row: usize,
    before: usize,
}

/// Ascending stretches, with zeros between them. A frame is a short tape.
pub type Tape = Vec<Stretch>;

/// The frames to add and the frames to subtract. `length` must exceed three times `context`.
pub fn cut(runs: &[Run], length: usize, context: usize) -> [Vec<Tape>; 2] {
    let mut frames = [Vec::new(), Vec::new()];
    for first_sign in 0..2 {
        let (mut tape, mut end) = (Tape::new(), 0);
        for run in runs {
            let len = context + if first_sign == 0 { run.len() } else { 0 };
            tape.push(Stretch { at: end + context, len, row: run.start, before: context });
            end += context + len;
        }
        tape.retain(|stretch| stretch.len > 0);
        let (hop, mut sign) = (length - context, first_sign);
        while let Some(last) = tape.last() {
            // The last frame ends in zeros, as the first starts, so the next tape does both too.
            let count = (last.at + last.len).div_ceil(hop);
            frames[sign].extend((0..count).map(|i| part(&tape, i * hop, length, 0).collect()));
            let overlap = |i: usize| part(&tape, i * hop, context, (count - i) * context);
            (tape, sign) = ((1..count).rev().flat_map(overlap).collect(), 1 - sign);
        }
    }
    frames
}

/// What lies in the `len` samples from `start`, moved to start at `to`.
fn part(tape: &[Stretch], start: usize, len: usize, to: usize) -> impl Iterator<Item = Stretch> {
    let later = &tape[tape.partition_point(|stretch| stretch.at + stretch.len <= start)..];
    later.iter().map_while(move |stretch| {
        let (first, end) = (stretch.at.max(start), (stretch.at + stretch.len).min(start + len));
        let skipped = first - stretch.at;
        (first < end).then(|| Stretch {
            at: to + first - start,
            len: end - first,
            row: stretch.row + skipped.saturating_sub(stretch.before),
            before: stretch.before.saturating_sub(skipped),
        })
    })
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

/// Writes one source's stretches to `out`, and zeros between them.
pub fn fill(block: &Block, frame: &[Stretch], source: Source, out: &mut [f64]) {
    out.fill(0.0);
    for &Stretch { at, len, row, before } in frame {
        let (window, first) = (&mut out[at..at + len], before.min(len));
        match source {
            Source::Input(input) => read_lagged(block, input, row, before, window),
            Source::Output(output) => block.y_units[output]
                .convert(block.y.slice(s![row..row + len - first, output]), &mut window[first..]),
            Source::Constant => window[first..].fill(1.0),
        }
    }
}

/// Fills `out` with what lag 0 of one input shows, from `context` rows before `row`.
pub fn read_lagged(block: &Block, input: usize, row: usize, context: usize, out: &mut [f64]) {
    let channel = &block.filters.channels[input];
    let depth = context + channel.delay;
    let known = row - relevant_start(block.x.slice(s![..row, ..]), depth);
    let (resting, read) = out.split_at_mut(depth.saturating_sub(known).min(out.len()));
    resting.fill(channel.rest);
    let first = row - known.min(depth);
    channel.units.convert(block.x.slice(s![first..first + read.len(), input]), read);
}
