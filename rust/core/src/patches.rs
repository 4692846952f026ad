//! Inner products of chosen pairs of rows, grouped into small rectangles that fit the registers.

use pulp::Simd;

use crate::tile::Tile;

/// Right-hand rows are taken this many at a time, so that they stay in the second-level cache.
const CACHED_ROWS: u32 = 192;

/// Every left row against every right row.
#[derive(Clone, Copy)]
pub struct Patch<const L: usize, const R: usize> {
    pub left: [u32; L],
    pub right: [u32; R],
}

/// Patches that hold all of a list of pairs, and few others.
pub struct Cover<const L: usize, const R: usize> {
    pub patches: Vec<Patch<L, R>>,
    /// Where each pair of the list lies: `(patch · L + left) · R + right`.
    pub slots: Vec<u32>,
}

impl<const L: usize, const R: usize> Cover<L, R> {
    /// Left rows with like partners share patches. `pairs` are distinct.
    pub fn new(pairs: &[(u32, u32)]) -> Self {
        let pair = |index: &u32| pairs[*index as usize];
        let mut strips = Vec::<Vec<u32>>::new();
        for (index, &(_, right)) in pairs.iter().enumerate() {
            let strip = (right / CACHED_ROWS) as usize;
            strips.resize_with(strips.len().max(strip + 1), Vec::new);
            strips[strip].push(index as u32);
        }
        let mut cover = Self { patches: Vec::new(), slots: vec![0; pairs.len()] };
        for mut strip in strips {
            strip.sort_unstable_by_key(pair);
            let mut rows: Vec<_> = strip.chunk_by(|a, b| pair(a).0 == pair(b).0).collect();
            rows.sort_by(|a, b| a.iter().map(|i| pair(i).1).cmp(b.iter().map(|i| pair(i).1)));
            for group in rows.chunks(L) {
                cover.add_group(pairs, group);
            }
        }
        cover
    }

    /// Covers up to `L` left rows, each given as the indices of its pairs.
    fn add_group(&mut self, pairs: &[(u32, u32)], group: &[&[u32]]) {
        let pair = |index: &u32| pairs[*index as usize];
        let mut partners: Vec<u32> = group.iter().copied().flatten().map(|i| pair(i).1).collect();
        partners.sort();
        partners.dedup();
        for (row, indices) in group.iter().enumerate() {
            let mut column = 0;
            for index in *indices {
                while partners[column] != pair(index).1 {
                    column += 1;
                }
                let patch = self.patches.len() + column / R;
                self.slots[*index as usize] = ((patch * L + row) * R + column % R) as u32;
            }
        }
        // A patch that is not full repeats its last row.
        let left = std::array::from_fn(|i| pair(&group[i.min(group.len() - 1)][0]).0);
        self.patches.extend(partners.chunks(R).map(|chunk| Patch {
            left,
            right: std::array::from_fn(|j| chunk[j.min(chunk.len() - 1)]),
        }));
    }

    /// The number of sums that the patches need.
    pub fn n_slots(&self) -> usize {
        self.patches.len() * L * R
    }

    /// The sums of the listed pairs, in their order.
    pub fn pick(&self, sums: &[f64]) -> Vec<f64> {
        self.slots.iter().map(|&slot| sums[slot as usize]).collect()
    }
}

/// Twelve sums, three right rows and one left row fill the sixteen registers of AVX2.
pub type TileCover = Cover<4, 3>;
pub const PATCH_SLOTS: usize = 12;

/// Adds each patch's inner products over the tile to its slots in `sums`.
pub fn add_products(patches: &[Patch<4, 3>], tile: &Tile, sums: &mut [f64]) {
    dispatch!(|simd| add_products_with(simd, patches, tile, sums))
}

#[inline(always)]
fn add_products_with<S: Simd>(simd: S, patches: &[Patch<4, 3>], tile: &Tile, sums: &mut [f64]) {
    let len = tile.padded() / S::F64_LANES;
    for (patch, sums) in patches.iter().zip(sums.chunks_exact_mut(PATCH_SLOTS)) {
        let mut rows: [&[S::f64s]; 7] = [&[]; 7];
        for i in 0..7 {
            let row = if i < 4 { patch.left[i] } else { patch.right[i - 4] };
            rows[i] = &tile.vectors::<S>(row as usize)[..len];
        }
        let mut products = [[simd.splat_f64s(0.0); 3]; 4];
        for t in 0..len {
            let right = [rows[4][t], rows[5][t], rows[6][t]];
            for i in 0..4 {
                for j in 0..3 {
                    products[i][j] = simd.mul_add_e_f64s(rows[i][t], right[j], products[i][j]);
                }
            }
        }
        for i in 0..4 {
            for j in 0..3 {
                sums[3 * i + j] += simd.reduce_sum_f64s(products[i][j]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_is_in_its_slot_and_a_triangle_wastes_little() {
        let pairs: Vec<_> = (0..300).flat_map(|a| (0..=a).map(move |b| (a, b))).collect();
        let cover = TileCover::new(&pairs);
        for (pair, &slot) in pairs.iter().zip(&cover.slots) {
            let (patch, within) = (cover.patches[slot as usize / 12], slot as usize % 12);
            assert_eq!(*pair, (patch.left[within / 3], patch.right[within % 3]));
        }
        assert!(cover.n_slots() < pairs.len() * 11 / 10);
    }
}
