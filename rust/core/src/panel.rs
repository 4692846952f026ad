//! The register tile of a matrix product: four weighted sums of rows, over three vectors of time.

use pulp::Simd;

/// The sums in one panel.
pub const SUMS: usize = 4;
/// The vectors of samples that one call covers.
pub const VECTORS: usize = 3;

/// `sums[i][t] = Σ_k weights[k][i] · rows[k·stride + t]`
#[inline(always)]
pub fn multiply<S: Simd>(
    simd: S,
    weights: &[[f64; SUMS]],
    rows: &[f64],
    stride: usize,
) -> [[S::f64s; VECTORS]; SUMS] {
    let mut sums = [[simd.splat_f64s(0.0); VECTORS]; SUMS];
    for (k, weight) in weights.iter().enumerate() {
        let samples = load::<S>(rows, k * stride);
        for i in 0..SUMS {
            let weight = simd.splat_f64s(weight[i]);
            for t in 0..VECTORS {
                sums[i][t] = simd.mul_add_e_f64s(weight, samples[t], sums[i][t]);
            }
        }
    }
    sums
}

/// The three vectors that start at `values[at]`.
#[inline(always)]
pub fn load<S: Simd>(values: &[f64], at: usize) -> [S::f64s; VECTORS] {
    let vectors = S::as_simd_f64s(&values[at..at + VECTORS * S::F64_LANES]).0;
    [vectors[0], vectors[1], vectors[2]]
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
