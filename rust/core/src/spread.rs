//! Measuring channels in one pass: their mean, deviation and range, and where they are loud.

use ndarray::{ArrayView1, ArrayView2};
use pulp::Simd;

use crate::block::Run;

/// Each stretch is measured about its own mean while it is in cache, and then merged in.
const STRETCH: usize = 2048;
/// More values than this are shared among threads.
pub const BRIEF: usize = 1 << 17;

/// `[mean, squares, low, high]` for each column, over `runs`, none of which is empty. A NaN or an
/// infinity makes the mean one too.
pub fn spread(values: ArrayView2<f64>, runs: &[Run]) -> Vec<[f64; 4]> {
    let n: usize = runs.iter().map(Run::len).sum();
    if n <= STRETCH {
        let mut joined = Vec::new();
        let column = |column: ArrayView1<f64>| {
            let own = match (runs, column.to_slice()) {
                ([run], Some(whole)) => &whole[run.clone()],
                (_, whole) => {
                    joined.clear();
                    for run in runs.iter().cloned() {
                        match whole {
                            Some(whole) => joined.extend_from_slice(&whole[run]),
                            None => joined.extend(run.map(|row| column[row])),
                        }
                    }
                    &joined
                }
            };
            dispatch!(|simd| measure(simd, own))
        };
        return values.columns().into_iter().map(column).collect();
    }
    let halves;
    let (first, second) = match runs {
        [run] => {
            let middle = run.start + (n / 2).next_multiple_of(STRETCH);
            halves = [run.start..middle, middle..run.end];
            halves.split_at(1)
        }
        _ => runs.split_at(runs.len() / 2),
    };
    let before = first.iter().map(Run::len).sum::<usize>() as f64;
    let share = (n as f64 - before) / n as f64;
    let (first, second) = match n * values.ncols() > BRIEF {
        true => rayon::join(|| spread(values, first), || spread(values, second)),
        false => (spread(values, first), spread(values, second)),
    };
    let merge = |(a, b): (&[f64; 4], [f64; 4])| {
        let step = b[0] - a[0];
        let squares = a[1] + b[1] + before * share * step * step;
        [a[0] + share * step, squares, a[2].min(b[2]), a[3].max(b[3])]
    };
    first.iter().zip(second).map(merge).collect()
}

/// The summed squares of `(value - centre) · gain`, for the rows between each two `edges`. NaN is 0.
pub fn energies(values: ArrayView2<f64>, units: &[(f64, f64)], edges: &[usize]) -> Vec<f64> {
    let mut sums = vec![0.0; edges.len().saturating_sub(1)];
    // Some chunks at a time, so that rows which are read across stay in cache.
    for (first, sums) in (0..).step_by(64).zip(sums.chunks_mut(64)) {
        for (column, &(centre, gain)) in values.columns().into_iter().zip(units) {
            let add = |sum: f64, value: f64| sum + ((value - centre) * gain).powi(2).max(0.0);
            dispatch!(|_simd| {
                for (sum, ends) in sums.iter_mut().zip(edges[first..].windows(2)) {
                    *sum += match column.as_slice() {
                        Some(column) => {
                            fold(&column[ends[0]..ends[1]], 0.0, add).iter().sum::<f64>()
                        }
                        None => (ends[0]..ends[1]).fold(0.0, |sum, row| add(sum, column[row])),
                    };
                }
            });
        }
    }
    sums
}

#[inline(always)]
fn measure<S: Simd>(_: S, values: &[f64]) -> [f64; 4] {
    let mean = fold(values, 0.0, |sum, value| sum + value).iter().sum::<f64>()
        / values.len().max(1) as f64;
    let squares = fold(values, 0.0, |sum, value| sum + (value - mean) * (value - mean));
    let lows = fold(values, f64::INFINITY, |low, value| if value < low { value } else { low });
    let highs =
        fold(values, f64::NEG_INFINITY, |high, value| if value > high { value } else { high });
    let (low, high) =
        (lows.into_iter().fold(lows[0], f64::min), highs.into_iter().fold(highs[0], f64::max));
    [mean, squares.iter().sum(), low, high]
}

/// Sixteen folds side by side, which the compiler turns into vectors.
#[inline(always)]
fn fold(values: &[f64], start: f64, step: impl Fn(f64, f64) -> f64) -> [f64; 16] {
    let (groups, rest) = values.as_chunks::<16>();
    let mut folds = [start; 16];
    for group in groups {
        for lane in 0..16 {
            folds[lane] = step(folds[lane], group[lane]);
        }
    }
    folds[0] = rest.iter().fold(folds[0], |folded, &value| step(folded, value));
    folds
}
