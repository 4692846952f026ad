//! Symmetric kernels, packed as one value per ascending tuple of indices.
//!
//! Tuples are in lexicographic order. A packed coefficient is the sum of the kernel over all
//! orderings of its tuple, as in Nowak's T_p; U_p spreads it evenly over them.

use ndarray::ArrayView2;
use rayon::prelude::*;

/// The number of ascending `p`-tuples of `0..m`, unless it overflows.
pub fn count(m: usize, p: usize) -> Option<usize> {
    (0..p).try_fold(1usize, |count, i| Some(count.checked_mul(m.checked_add(i)?)? / (i + 1)))
}

/// Calls `visit` with each ascending `p`-tuple of `0..m`, in order.
pub fn for_each_tuple(m: usize, p: usize, mut visit: impl FnMut(&[u32])) {
    let mut tuple = vec![0; p];
    loop {
        visit(&tuple);
        let Some(last) = tuple.iter().rposition(|&index| index as usize + 1 < m) else { return };
        let next = tuple[last] + 1;
        tuple[last..].fill(next);
    }
}

/// The tuples, one after another.
pub fn tuples(m: usize, p: usize) -> Vec<u32> {
    let mut all = Vec::new();
    for_each_tuple(m, p, |tuple| all.extend_from_slice(tuple));
    all
}

/// The number of orderings of each tuple.
pub fn multiplicities(m: usize, p: usize) -> Vec<f64> {
    let mut all = Vec::new();
    for_each_tuple(m, p, |tuple| {
        let (mut orderings, mut repeats) = (1.0, 0.0);
        for i in 0..p {
            repeats = if i > 0 && tuple[i] == tuple[i - 1] { repeats + 1.0 } else { 1.0 };
            orderings = orderings * (i + 1) as f64 / repeats;
        }
        all.push(orderings);
    });
    all
}

/// For each `p`-tuple and each of its places, the position of the tuple without that place.
fn removals(m: usize, p: usize) -> Vec<u32> {
    // counts[k][i] is the number of (k + 1)-tuples of i..m.
    let mut counts = vec![(0..=m).rev().collect::<Vec<usize>>()];
    for k in 1..p {
        let mut longer = vec![0; m + 1];
        (0..m).rev().for_each(|i| longer[i] = longer[i + 1] + counts[k - 1][i]);
        counts.push(longer);
    }
    let mut all = Vec::new();
    for_each_tuple(m, p, |tuple| {
        for removed in 0..p {
            let kept = tuple[..removed].iter().chain(&tuple[removed + 1..]);
            let (mut position, mut previous) = (0, 0);
            for (&index, counts) in kept.zip(counts[..p - 1].iter().rev()) {
                position += counts[previous] - counts[index as usize];
                previous = index as usize;
            }
            all.push(position as u32);
        }
    });
    all
}

/// `table[a·m + i]` is the position of the `p`-tuple made of the `(p - 1)`-tuple a and index i.
pub fn insertions(m: usize, p: usize) -> Vec<u32> {
    let mut table = vec![0; m * count(m, p - 1).unwrap_or(0)];
    for (place, (&shorter, &index)) in removals(m, p).iter().zip(&tuples(m, p)).enumerate() {
        table[shorter as usize * m + index as usize] = (place / p) as u32;
    }
    table
}

/// The packed position of each entry of a row-major kernel of `p` axes.
pub fn positions(m: usize, p: usize) -> Vec<u32> {
    (1..=p).fold(vec![0], |shorter, order| {
        let table = insertions(m, order);
        let mut longer = Vec::with_capacity(shorter.len() * m);
        shorter.iter().for_each(|&a| longer.extend_from_slice(&table[a as usize * m..][..m]));
        longer
    })
}

/// `T_p · kernel`
pub fn pack(kernel: &[f64], m: usize, p: usize) -> Vec<f64> {
    let mut packed = vec![0.0; count(m, p).unwrap_or(0)];
    positions(m, p).iter().zip(kernel).for_each(|(&at, value)| packed[at as usize] += value);
    packed
}

/// `U_p · packed`
pub fn unpack(packed: &[f64], m: usize, p: usize) -> Vec<f64> {
    let entries: Vec<f64> = packed.iter().zip(multiplicities(m, p)).map(|(v, n)| v / n).collect();
    positions(m, p).iter().map(|&at| entries[at as usize]).collect()
}

/// Writes `U_pᵀ (R ⊗ … ⊗ R) U_p` over the zeros in `out`; with `direction`, its derivative as R
/// moves that way.
///
/// Entry (a, b) is the permanent of `R[a_i, b_j]` over p!. Expanding it along the last row gives
/// it from order p - 1, as the mean over j of `R[a_p, b_j] · lower[a without p, b without j]`.
pub fn packed_power(
    r: ArrayView2<f64>,
    direction: Option<ArrayView2<f64>>,
    p: usize,
    out: &mut [f64],
) {
    let (mut value, mut slope) = (vec![1.0], vec![0.0]);
    for order in 1..=p {
        let expansion = Expansion::new(r.nrows(), order);
        let grow = |sum: &mut [f64], differentiate: bool| match direction {
            Some(direction) if differentiate => {
                expansion.add(direction, &value, sum);
                expansion.add(r, &slope, sum);
            }
            _ => expansion.add(r, &value, sum),
        };
        if order == p {
            return grow(out, true);
        }
        let [next_value, next_slope] = [false, true].map(|differentiate| {
            let mut sum = vec![0.0; expansion.size().pow(2)];
            grow(&mut sum, differentiate);
            sum
        });
        (value, slope) = (next_value, next_slope);
    }
}

struct Expansion {
    order: usize,
    tuples: Vec<u32>,
    removals: Vec<u32>,
}

impl Expansion {
    fn new(m: usize, order: usize) -> Self {
        Self { order, tuples: tuples(m, order), removals: removals(m, order) }
    }

    fn size(&self) -> usize {
        self.tuples.len() / self.order
    }

    fn add(&self, r: ArrayView2<f64>, lower: &[f64], sum: &mut [f64]) {
        let (order, lower_size) = (self.order, lower.len().isqrt());
        sum.par_chunks_mut(self.size()).with_min_len(16).enumerate().for_each(|(a, row)| {
            let last = (a + 1) * order - 1;
            let factors = (&r.row(self.tuples[last] as usize) / order as f64).to_vec();
            let lower = &lower[self.removals[last] as usize * lower_size..][..lower_size];
            let columns = self.tuples.chunks_exact(order).zip(self.removals.chunks_exact(order));
            for (entry, (tuple, removals)) in row.iter_mut().zip(columns) {
                for (&index, &shorter) in tuple.iter().zip(removals) {
                    *entry += factors[index as usize] * lower[shorter as usize];
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_two_matches_nowaks_example() {
        assert_eq!(positions(2, 2), [0, 1, 1, 2]);
        assert_eq!(pack(&[1.0, 2.0, 3.0, 4.0], 2, 2), [1.0, 5.0, 4.0]);
        assert_eq!(unpack(&[1.0, 5.0, 4.0], 2, 2), [1.0, 2.5, 2.5, 4.0]);
    }

    #[test]
    fn orderings_add_up_to_the_whole_kernel() {
        assert_eq!(multiplicities(4, 5).iter().sum::<f64>(), 1024.0);
        assert_eq!(count(100, 3), Some(171_700));
        assert_eq!(count(usize::MAX / 2, 3), None);
    }
}
