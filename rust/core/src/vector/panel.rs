//! The register tile of a matrix product: six weighted sums of rows, over two vectors of time.
//!
//! Four by three would load less, but leaves AVX2 no spare register, and the compiler then spills.

use pulp::Simd;

/// The sums in one panel.
pub const SUMS: usize = 6;
/// The vectors of samples that one call covers.
pub const VECTORS: usize = 2;

/// `sums[i][t] = Σ_k weights[k][i] · values[starts[k] + t]`
#[inline(always)]
pub fn multiply<S: Simd>(
    simd: S,
    weights: &[[f64; SUMS]],
    values: &[f64],
    starts: &[usize],
) -> [[S::f64s; VECTORS]; SUMS] {
    let mut sums = [[simd.splat_f64s(0.0); VECTORS]; SUMS];
    // One comparison in the loop then proves each load to be in bounds.
    let last = values.len().checked_sub(VECTORS * S::F64_LANES).expect("room for one load");
    for (weight, &start) in weights.iter().zip(starts) {
        assert!(start <= last);
        let samples = load::<S, VECTORS>(values, start);
        for i in 0..SUMS {
            let weight = simd.splat_f64s(weight[i]);
            for t in 0..VECTORS {
                sums[i][t] = simd.mul_add_e_f64s(weight, samples[t], sums[i][t]);
            }
        }
    }
    sums
}

/// Writes the first `count` sums of [`multiply`] to `out`, `stride` apart.
#[inline(always)]
pub fn write<S: Simd>(
    simd: S,
    count: usize,
    weights: &[[f64; SUMS]],
    values: &[f64],
    starts: &[usize],
    out: &mut [f64],
    stride: usize,
) {
    // For each count, the compiler drops the arithmetic of the other sums.
    macro_rules! first {
        ($n:expr) => {{
            let sums = multiply(simd, weights, values, starts);
            for i in 0..$n {
                let row = &mut out[i * stride..][..VECTORS * S::F64_LANES];
                S::as_mut_simd_f64s(row).0.copy_from_slice(&sums[i]);
            }
        }};
    }
    match count {
        1 => first!(1),
        2 => first!(2),
        3 => first!(3),
        4 => first!(4),
        5 => first!(5),
        _ => first!(SUMS),
    }
}

/// The N vectors that start at `values[at]`.
#[inline(always)]
pub fn load<S: Simd, const N: usize>(values: &[f64], at: usize) -> [S::f64s; N] {
    let vectors = S::as_simd_f64s(&values[at..at + N * S::F64_LANES]).0;
    let mut loaded = [vectors[0]; N];
    loaded.copy_from_slice(vectors);
    loaded
}

/// Lays out an `n_sums` by `n_rows` matrix as panels of `n_rows` entries, padded with zeros.
pub fn interleave(
    n_sums: usize,
    n_rows: usize,
    weight: impl Fn(usize, usize) -> f64,
) -> Vec<[f64; SUMS]> {
    let entry = |first: usize, k: usize| {
        std::array::from_fn(|i| if first + i < n_sums { weight(first + i, k) } else { 0.0 })
    };
    let panels = (0..n_sums).step_by(SUMS);
    panels
        .flat_map(|first| (0..n_rows).map(move |k| (first, k)))
        .map(|(f, k)| entry(f, k))
        .collect()
}
