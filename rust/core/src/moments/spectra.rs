//! Moments on taps as correlations, by FFT.
//!
//! The cross-spectra of pairs of sequences (see [`Pairing`]) are summed over frames and inverted
//! once. Two frames share each complex transform, as its real and imaginary parts: the real part of
//! the complex correlation is the sum of the two real ones.

use std::sync::Arc;

use num_complex::Complex64;
use pulp::Simd;
use pulp::bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;
use rustfft::{Fft, FftPlanner};

use super::frames::{self, Frame, Source};
use super::pairing::Pairing;
use super::shifts::Shifts;
use crate::block::Block;
use crate::vector::simd::lanes;
use crate::vector::tile::Aligned;

/// Patches are two by two complex sums.
const PATCH_VECTORS: usize = 8;
/// Larger cross-spectra (16 MB) are not held by the cache, so more is summed between visits to them.
const CACHED_PATCH_BINS: usize = 1 << 18;

pub struct Spectra {
    length: usize,
    context: usize,
    /// The transforms of each sequence that are held at once, and summed in registers.
    batch: usize,
    sources: Vec<Source>,
    pairing: Pairing,
    forward: Arc<dyn Fft<f64>>,
    inverse: Arc<dyn Fft<f64>>,
}

impl Spectra {
    pub fn new(pairing: Pairing, n_outputs: usize, shifts: &Shifts, length: usize) -> Self {
        let inputs = (0..shifts.n_inputs()).map(Source::Input);
        let outputs = (0..n_outputs).map(Source::Output);
        let mut planner = FftPlanner::new();
        Self {
            length,
            context: shifts.longest_lag(),
            batch: if pairing.patches.len() * length > CACHED_PATCH_BINS { 32 } else { 12 },
            sources: inputs.chain([Source::Constant]).chain(outputs).collect(),
            pairing,
            forward: planner.plan_fft_forward(length),
            inverse: planner.plan_fft_inverse(length),
        }
    }

    pub fn cost(&self) -> f64 {
        let transforms = self.pairing.sequences.len() * self.length.ilog2() as usize;
        let per_sample = PATCH_VECTORS * self.pairing.patches.len() + transforms;
        (per_sample * self.length) as f64 / (self.length - 2 * self.context) as f64
    }

    /// The lengths of the tapes `[transform][source][time]`, the spectra
    /// `[sequence][bins][transform]` and the cross-spectra `[bins][patch]`, where "bins" is
    /// one vector of frequencies.
    fn parts(&self) -> [usize; 3] {
        [
            self.batch * self.sources.len() * 2 * self.length,
            self.pairing.sequences.len() * self.batch * self.spectrum_stride(),
            self.pairing.patches.len() * PATCH_VECTORS * self.length,
        ]
    }

    /// The padding keeps one frequency of all the spectra from falling in one cache set.
    fn spectrum_stride(&self) -> usize {
        2 * self.length + 16
    }

    pub fn workspace_len(&self) -> usize {
        self.parts().iter().sum::<usize>() + 7
    }

    /// The block's moments, in the order they were listed. `workspace` holds zeros.
    pub fn sum(&self, block: &Block, workspace: &mut [f64]) -> Vec<f64> {
        let (start, [tapes_len, spectra_len, cross_len]) =
            (workspace.as_ptr().align_offset(64), self.parts());
        let (tapes, others) = workspace[start.min(7)..].split_at_mut(tapes_len);
        let (spectra, others) = others.split_at_mut(spectra_len);
        let cross = &mut others[..cross_len];

        let (added, subtracted) = frames::cut(&block.runs, self.length, self.context);
        for (sign, frames) in [(1.0, added), (-1.0, subtracted)] {
            for frames in frames.chunks(2 * self.batch) {
                self.add_batch(block, frames, sign, tapes, spectra, cross);
            }
        }

        let patch_len = 4 * (2 * self.context + 1);
        let mut correlations = vec![0.0; self.pairing.patches.len() * patch_len];
        correlations.par_chunks_mut(patch_len).enumerate().for_each_init(
            || Aligned::zeros(8 * self.length + 2 * self.inverse.get_inplace_scratch_len()),
            |buffer, (patch, out)| dispatch!(|simd| self.invert(simd, cross, patch, buffer, out)),
        );
        self.pairing.picks.iter().map(|&pick| correlations[pick]).collect()
    }

    fn add_batch(
        &self,
        block: &Block,
        frames: &[Frame],
        sign: f64,
        tapes: &mut [f64],
        spectra: &mut [f64],
        cross: &mut [f64],
    ) {
        let (count, len) = (frames.len().div_ceil(2), 2 * self.length);
        let (sequences, tapes) =
            (&self.pairing.sequences, &mut tapes[..count * self.sources.len() * len]);
        (tapes.par_chunks_mut(self.sources.len() * len).zip(frames.par_chunks(2)))
            .for_each(|(tapes, frames)| self.record(block, frames, tapes));
        spectra.par_chunks_mut(self.batch * self.spectrum_stride()).zip(sequences).for_each_init(
            || {
                Aligned::zeros(
                    len + count * self.spectrum_stride()
                        + 2 * self.forward.get_outofplace_scratch_len(),
                )
            },
            |buffer, (out, factors)| {
                dispatch!(|simd| self.transform(simd, tapes, factors, buffer, out))
            },
        );
        let bins_len = self.pairing.patches.len() * PATCH_VECTORS * lanes();
        cross.par_chunks_mut(bins_len).enumerate().for_each(|(bins, cross)| {
            let spectra = &spectra[bins * count * 2 * lanes()..];
            dispatch!(|simd| self.correlate(simd, spectra, count, sign, cross));
        });
    }

    /// Interleaves two frames of each source.
    fn record(&self, block: &Block, frames: &[Frame], tapes: &mut [f64]) {
        let mut parts = vec![0.0; 2 * self.length];
        let (real, imaginary) = parts.split_at_mut(self.length);
        for (tape, &source) in tapes.chunks_mut(2 * self.length).zip(&self.sources) {
            for (frame, part) in frames.iter().zip([&mut *real, &mut *imaginary]) {
                frames::fill(block, frame, self.context, source, part);
            }
            for ((sample, &re), &im) in tape.chunks_exact_mut(2).zip(&*real).zip(&*imaginary) {
                (sample[0], sample[1]) = (re, im);
            }
        }
    }

    /// Forms and transforms one sequence on each tape. That is done in `buffer`, which stays in
    /// cache, so that `out`, which does not, is written once and in order.
    #[inline(always)]
    fn transform<S: Simd>(
        &self,
        simd: S,
        tapes: &[f64],
        factors: &[(usize, usize)],
        buffer: &mut [f64],
        out: &mut [f64],
    ) {
        let (len, lead, stride) = (2 * self.length, 2 * self.context, self.spectrum_stride());
        let count = tapes.len() / (self.sources.len() * len);
        let (product, others) = buffer.split_at_mut(len);
        let (spectra, scratch) = others.split_at_mut(count * stride);
        for (tapes, spectrum) in
            tapes.chunks(self.sources.len() * len).zip(spectra.chunks_mut(stride))
        {
            let factor =
                |i: usize| &tapes[factors[i].0 * len + lead - 2 * factors[i].1..][..len - lead];
            product[..lead].fill(0.0);
            if factors.len() == 1 {
                product[lead..].copy_from_slice(factor(0));
            } else {
                for ((product, a), b) in product[lead..].iter_mut().zip(factor(0)).zip(factor(1)) {
                    *product = a * b;
                }
            }
            for i in 2..factors.len() {
                for (product, value) in product[lead..].iter_mut().zip(factor(i)) {
                    *product *= value;
                }
            }
            let spectrum = complex(&mut spectrum[..len]);
            self.forward.process_outofplace_with_scratch(
                complex(product),
                spectrum,
                complex(scratch),
            );
        }
        let spectra = S::as_simd_f64s(spectra).0.as_chunks::<2>().0;
        let out = S::as_mut_simd_f64s(&mut out[..count * len]).0.as_chunks_mut::<2>().0;
        for (bins, out) in out.chunks_exact_mut(count).enumerate() {
            for (t, out) in out.iter_mut().enumerate() {
                *out =
                    simd.deinterleave_shfl_f64s(spectra[t * (stride / (2 * S::F64_LANES)) + bins]);
            }
        }
    }

    /// `cross[a, b] += sign · Σ spectra[a] · conj(spectra[b])`
    #[inline(always)]
    fn correlate<S: Simd>(
        &self,
        simd: S,
        spectra: &[f64],
        count: usize,
        sign: f64,
        cross: &mut [f64],
    ) {
        let spectra = S::as_simd_f64s(spectra).0.as_chunks::<2>().0;
        let cross = S::as_mut_simd_f64s(cross).0.as_chunks_mut::<PATCH_VECTORS>().0;
        let stride = self.batch * self.spectrum_stride() / (2 * S::F64_LANES);
        let sign = simd.splat_f64s(sign);
        for (patch, cross) in self.pairing.patches.iter().zip(cross) {
            let row = |sequence: u32| &spectra[sequence as usize * stride..][..count];
            let left = [row(patch.left[0]), row(patch.left[1])];
            let right = [row(patch.right[0]), row(patch.right[1])];
            let mut sums = [simd.splat_f64s(0.0); PATCH_VECTORS];
            for t in 0..count {
                // Each sum gets its second product only after all have had their first.
                for part in 0..2 {
                    for i in 0..2 {
                        for j in 0..2 {
                            let (a, b, at) = (left[i][t], right[j][t][part], 4 * i + 2 * j);
                            sums[at] = simd.mul_add_e_f64s(a[part], b, sums[at]);
                            sums[at + 1] = match part {
                                0 => simd.mul_add_e_f64s(a[1], b, sums[at + 1]),
                                _ => simd.negate_mul_add_e_f64s(a[0], b, sums[at + 1]),
                            };
                        }
                    }
                }
            }
            for at in 0..PATCH_VECTORS {
                cross[at] = simd.mul_add_e_f64s(sign, sums[at], cross[at]);
            }
        }
    }

    /// Writes one patch's four correlations at lags `-context..=context`.
    #[inline(always)]
    fn invert<S: Simd>(
        &self,
        simd: S,
        cross: &[f64],
        patch: usize,
        buffer: &mut [f64],
        out: &mut [f64],
    ) {
        let n_bins = self.length / S::F64_LANES;
        let (buffer, scratch) = buffer.split_at_mut(8 * self.length);
        let cross = S::as_simd_f64s(cross).0.as_chunks::<2>().0;
        let pairs = S::as_mut_simd_f64s(buffer).0.as_chunks_mut::<2>().0;
        for bins in 0..n_bins {
            for slot in 0..4 {
                let sum = cross[(bins * self.pairing.patches.len() + patch) * 4 + slot];
                pairs[slot * n_bins + bins] = simd.interleave_shfl_f64s(sum);
            }
        }
        self.inverse.process_with_scratch(complex(buffer), complex(scratch));
        let circular: &[[f64; 2]] = cast_slice(buffer);
        for (out, circular) in
            out.chunks_mut(2 * self.context + 1).zip(circular.chunks(self.length))
        {
            let lags = circular[self.length - self.context..].iter().chain(circular);
            out.iter_mut().zip(lags).for_each(|(out, value)| *out = value[0] / self.length as f64);
        }
    }
}

fn complex(values: &mut [f64]) -> &mut [Complex64] {
    cast_slice_mut(values)
}
