//! Choosing which pairs of sequences to correlate.
//!
//! Every term on taps is a lagged copy of an anchored one, so a moment is the correlation of two
//! of a few product sequences at some lag. Most moments can be split in two in several ways, and
//! one pair of sequences yields a moment at every lag, so few pairs are needed to cover them all.

use std::collections::BinaryHeap;

use super::shifts::Shifts;
use crate::terms::Terms;
use crate::vector::patches::Patch;

/// A product of (source, lag). Sources are the inputs, then the constant, then the outputs.
pub type Sequence = Vec<(usize, usize)>;

pub struct Pairing {
    pub sequences: Vec<Sequence>,
    pub patches: Vec<Patch<2, 2>>,
    /// Where each moment lies among the correlations: `[patch][left][right][longest lag + lag]`.
    pub picks: Vec<usize>,
}

impl Pairing {
    /// `sources` are the summed entries of the Gram matrix, as (flat index, moment).
    pub fn new(terms: &Terms, n_outputs: usize, shifts: &Shifts, sources: &[(u32, u32)]) -> Self {
        let (sequences, copies) = list_sequences(terms, shifts, n_outputs);
        let (side, context) = (sequences.len().div_ceil(2), shifts.longest_lag());
        let patch_len = 4 * (2 * context + 1);

        // The sequences are taken in twos, which makes a grid of patches. Each patch offers some
        // moments, each at a place among its correlations.
        let mut offers = vec![Vec::<(u32, u32)>::new(); side * side];
        for &(entry, moment) in sources {
            let (a, b) =
                (copies[entry as usize / copies.len()], copies[entry as usize % copies.len()]);
            let ((left, left_lag), (right, right_lag)) = (a.min(b), a.max(b));
            let place =
                (left % 2 * 2 + right % 2) * (2 * context + 1) + context + right_lag - left_lag;
            offers[left / 2 * side + right / 2].push((moment, place as u32));
        }
        for offer in &mut offers {
            offer.sort_unstable();
            offer.dedup_by_key(|offered| offered.0);
        }
        let n_moments = sources.iter().map(|source| source.1 as usize + 1).max().unwrap_or(0);
        let chosen = cover(&offers, n_moments);

        let mut picks = vec![0; n_moments];
        for (patch, &cell) in chosen.iter().enumerate() {
            for &(moment, place) in &offers[cell] {
                picks[moment as usize] = patch * patch_len + place as usize;
            }
        }
        let two =
            |half: usize| [2 * half, (2 * half + 1).min(sequences.len() - 1)].map(|s| s as u32);
        let patch = |cell: &usize| Patch { left: two(cell / side), right: two(cell % side) };
        Self { patches: chosen.iter().map(patch).collect(), sequences, picks }
    }
}

/// A few offers, ascending, that hold every moment: greedily, then without those made needless.
fn cover(offers: &[Vec<(u32, u32)>], n_moments: usize) -> Vec<usize> {
    let moments = |cell: usize| offers[cell].iter().map(|offered| offered.0 as usize);
    let (mut holders, mut chosen) = (vec![0u32; n_moments], Vec::new());
    // Gains only fall, so one that is still the largest after an update is the best.
    let mut gains: BinaryHeap<_> = offers.iter().map(Vec::len).zip(0..).collect();
    while let Some((_, cell)) = gains.pop() {
        match moments(cell).filter(|&moment| holders[moment] == 0).count() {
            0 => {}
            gain if gains.peek().is_some_and(|next| gain < next.0) => gains.push((gain, cell)),
            _ => {
                moments(cell).for_each(|moment| holders[moment] += 1);
                chosen.push(cell);
            }
        }
    }
    chosen.retain(|&cell| {
        let needed = moments(cell).any(|moment| holders[moment] == 1);
        moments(cell).for_each(|moment| holders[moment] -= u32::from(!needed));
        needed
    });
    chosen.sort_unstable();
    chosen
}

/// Returns the sequences, and for each term and then each output the (sequence, lag) it copies.
fn list_sequences(
    terms: &Terms,
    shifts: &Shifts,
    n_outputs: usize,
) -> (Vec<Sequence>, Vec<(usize, usize)>) {
    let factors = |term: usize| terms.get(term).iter().map(|&v| shifts.variables[v as usize]);
    let mut anchored: Vec<usize> = (0..terms.count()).filter(|&t| shifts.is_anchored(t)).collect();
    // Sequences of one order and span have the same partners, and so share patches.
    anchored.sort_by_key(|&term| (terms.get(term).len(), factors(term).map(|v| v.1).max()));

    let mut sequences: Vec<_> = (1..=n_outputs).map(|i| vec![(shifts.n_inputs() + i, 0)]).collect();
    let mut copies = vec![(0, 0); terms.count()];
    for term in anchored {
        copies[term] = (sequences.len(), 0);
        sequences.push(factors(term).collect());
    }
    for term in 1..terms.count() {
        if let Some(earlier) = shifts.earlier[term] {
            copies[term] = (copies[earlier as usize].0, copies[earlier as usize].1 + 1);
        }
    }
    // The constant has few partners, so it comes last, beside the product that has the fewest.
    copies[0] = (sequences.len(), 0);
    sequences.push(vec![(shifts.n_inputs(), 0)]);
    copies.extend((0..n_outputs).map(|sequence| (sequence, 0)));
    (sequences, copies)
}
