//! Moments on taps as correlations, by FFT.
//!
//! The cross-spectra of pairs of sequences (see [`Pairing`]) are summed over frames and inverted
//! once. Two frames share each complex transform, as its real and imaginary parts: the real part of
//! the complex correlation is the sum of the two real ones. That part depends only on
//! `C(k) + conj C(-k)`, so negative frequencies are folded onto positive ones, and half are kept.

use std::sync::Arc;

use num_complex::Complex64;
use pulp::Simd;
use pulp::bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;
use rustfft::{Fft, FftPlanner};

use super::frames::{self, Source, Tape};
use super::pairing::Pairing;
use super::shifts::Shifts;
use crate::block::Block;
use crate::vector::panel::load;
use crate::vector::simd::lanes;
use crate::vector::tile::Aligned;

/// Patches are two by two complex sums.
const PATCH_VECTORS: usize = 8;
/// Larger cross-spectra (8 MB) are not held by the cache, so more is summed between visits to them.
const CACHED_PATCH_BINS: usize = 1 << 18;
/// A block is summed in up to so many shares. Each has a workspace to itself, since spectra that
/// cross between cores can cost a third more time.
const MOST_SHARES: usize = 8;
/// The values in all workspaces (256 MB). Past this, threads work on one share together.
const MOST_WORKSPACE: usize = 1 << 25;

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
            batch: if pairing.patches.len() * length > CACHED_PATCH_BINS { 16 } else { 8 },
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

    /// The lengths of the signals `[transform][source][time]`, the spectra
    /// `[bins][sequence][transform][sign]` and the cross-spectra `[bins][patch]`, where "bins" is
    /// one vector of frequencies.
    fn parts(&self) -> [usize; 3] {
        [
            self.batch * self.sources.len() * self.signal_len(),
            self.pairing.sequences.len() * self.batch * 4 * self.n_frequencies(),
            self.pairing.patches.len() * PATCH_VECTORS * self.n_frequencies(),
        ]
    }

    /// From 0 to half the length, in whole vectors.
    fn n_frequencies(&self) -> usize {
        (self.length / 2 + 1).next_multiple_of(lanes())
    }

    /// A frame is periodic, so its end is repeated before its start.
    fn signal_len(&self) -> usize {
        2 * (self.context + self.length)
    }

    /// The padding keeps one frequency of all the spectra from falling in one cache set.
    fn spectrum_stride(&self) -> usize {
        2 * self.length + 16
    }

    fn share_len(&self) -> usize {
        self.parts().iter().sum::<usize>() + 7
    }

    /// It does not depend on the number of threads. Each share pays for its own inverse transforms,
    /// so they grow as the root of the work.
    fn n_shares(&self, n_rows: usize) -> usize {
        let n_batches = n_rows / (2 * self.batch * (self.length - 2 * self.context));
        1 << (n_batches / 3).isqrt().clamp(1, MOST_SHARES).ilog2()
    }

    pub fn workspace_len(&self, n_rows: usize, threads: usize) -> usize {
        let at_once = self.n_shares(n_rows).min(threads).min(MOST_WORKSPACE / self.share_len());
        at_once.max(1) * self.share_len()
    }

    /// The block's moments, in the order they were listed.
    pub fn sum(&self, block: &Block, workspace: &mut [f64]) -> Vec<f64> {
        let frames = frames::cut(&block.runs, self.length, self.context);
        let batches: Vec<_> = ([1.0, -1.0].into_iter().zip(&frames))
            .flat_map(|(sign, frames)| frames.chunks(2 * self.batch).map(move |each| (sign, each)))
            .collect();
        let n_shares = self.n_shares(block.n_rows());
        let shares: Vec<_> =
            (0..n_shares).map(|share| batches.iter().skip(share).step_by(n_shares)).collect();
        let mut total = vec![0.0; self.pairing.picks.len()];
        for wave in shares.chunks(workspace.len() / self.share_len()) {
            let parts = wave.par_iter().zip(workspace.par_chunks_mut(self.share_len()));
            let parts = parts.map(|(share, own)| self.sum_share(block, share.clone(), own));
            for part in parts.collect::<Vec<_>>() {
                total.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
            }
        }
        total
    }

    fn sum_share<'a>(
        &self,
        block: &Block,
        batches: impl Iterator<Item = &'a (f64, &'a [Tape])>,
        workspace: &mut [f64],
    ) -> Vec<f64> {
        let (start, [signals_len, spectra_len, cross_len]) =
            (workspace.as_ptr().align_offset(64), self.parts());
        let (spectra, others) = workspace[start.min(7)..].split_at_mut(spectra_len);
        let (cross, others) = others.split_at_mut(cross_len);
        cross.fill(0.0);
        for &(sign, frames) in batches {
            self.add_batch(block, frames, sign, &mut others[..signals_len], spectra, cross);
        }

        let patch_len = 4 * (2 * self.context + 1);
        let mut correlations = vec![0.0; self.pairing.patches.len() * patch_len];
        correlations.par_chunks_mut(patch_len).enumerate().for_each_init(
            || Aligned::zeros(4 * self.length + 2 * self.inverse.get_inplace_scratch_len()),
            |buffer, (patch, out)| dispatch!(|simd| self.invert(simd, cross, patch, buffer, out)),
        );
        self.pairing.picks.iter().map(|&pick| correlations[pick]).collect()
    }

    fn add_batch(
        &self,
        block: &Block,
        frames: &[Tape],
        sign: f64,
        signals: &mut [f64],
        spectra: &mut [f64],
        cross: &mut [f64],
    ) {
        let (count, len) = (frames.len().div_ceil(2), 2 * self.length);
        let (sequences, sources_len) =
            (&self.pairing.sequences, self.sources.len() * self.signal_len());
        let signals = &mut signals[..count * sources_len];
        (signals.par_chunks_mut(sources_len).zip(frames.par_chunks(2)))
            .for_each(|(signals, frames)| self.record(block, frames, signals));
        let row_len = count * 4 * lanes();
        let spectra = &mut spectra[..sequences.len() * count * 4 * self.n_frequencies()];
        let mut rows: Vec<_> =
            sequences.iter().map(|_| Vec::with_capacity(self.n_frequencies() / lanes())).collect();
        for bins in spectra.chunks_mut(sequences.len() * row_len) {
            rows.iter_mut().zip(bins.chunks_mut(row_len)).for_each(|(rows, row)| rows.push(row));
        }
        rows.into_par_iter().zip(sequences).for_each_init(
            || {
                Aligned::zeros(
                    len + count * self.spectrum_stride()
                        + 2 * self.forward.get_outofplace_scratch_len(),
                )
            },
            |buffer, (out, factors)| {
                dispatch!(|simd| self.transform(simd, signals, factors, buffer, out))
            },
        );
        let bins_len = self.pairing.patches.len() * PATCH_VECTORS * lanes();
        (cross.par_chunks_mut(bins_len).zip(spectra.par_chunks(sequences.len() * row_len)))
            .for_each(|(cross, spectra)| {
                dispatch!(|simd| self.correlate(simd, spectra, 2 * count, sign, cross));
            });
    }

    /// Interleaves two frames of each source.
    fn record(&self, block: &Block, frames: &[Tape], signals: &mut [f64]) {
        let mut parts = vec![0.0; 2 * self.length];
        let (real, imaginary) = parts.split_at_mut(self.length);
        for (signal, &source) in signals.chunks_mut(self.signal_len()).zip(&self.sources) {
            for (frame, part) in frames.iter().zip([&mut *real, &mut *imaginary]) {
                frames::fill(block, frame, source, part);
            }
            let samples = signal.chunks_exact_mut(2).skip(self.context);
            for ((sample, &re), &im) in samples.zip(&*real).zip(&*imaginary) {
                (sample[0], sample[1]) = (re, im);
            }
            signal.copy_within(2 * self.length.., 0);
        }
    }

    /// Forms and transforms one sequence on each pair of frames. That is done in `buffer`, which stays in
    /// cache, so that `out`, which does not, is written once and in order.
    #[inline(always)]
    fn transform<S: Simd>(
        &self,
        simd: S,
        signals: &[f64],
        factors: &[(usize, usize)],
        buffer: &mut [f64],
        out: Vec<&mut [f64]>,
    ) {
        let (len, lead, stride) = (2 * self.length, 2 * self.context, self.spectrum_stride());
        let count = signals.len() / (self.sources.len() * (lead + len));
        let (product, others) = buffer.split_at_mut(len);
        let (spectra, scratch) = others.split_at_mut(count * stride);
        for (signals, spectrum) in
            signals.chunks(self.sources.len() * (lead + len)).zip(spectra.chunks_mut(stride))
        {
            let factor =
                |i: usize| &signals[factors[i].0 * (lead + len) + lead - 2 * factors[i].1..][..len];
            if factors.len() == 1 {
                product.copy_from_slice(factor(0));
            } else {
                for ((product, a), b) in product.iter_mut().zip(factor(0)).zip(factor(1)) {
                    *product = a * b;
                }
            }
            for i in 2..factors.len() {
                for (product, value) in product.iter_mut().zip(factor(i)) {
                    *product *= value;
                }
            }
            self.forward.process_outofplace_with_scratch(
                complex(product),
                complex(&mut spectrum[..len]),
                complex(scratch),
            );
            spectrum.copy_within(..2, len);
        }
        let lanes = S::F64_LANES;
        for (bins, out) in out.into_iter().enumerate() {
            let out = S::as_mut_simd_f64s(out).0.as_chunks_mut::<4>().0;
            for (spectrum, out) in spectra.chunks_exact(stride).zip(out) {
                let mut down = load::<S, 2>(spectrum, len + 2 - 2 * (bins + 1) * lanes);
                cast_slice_mut::<_, [f64; 2]>(&mut down).reverse();
                let up = simd.deinterleave_shfl_f64s(load::<S, 2>(spectrum, 2 * bins * lanes));
                let down = simd.deinterleave_shfl_f64s(down);
                *out = [up[0], up[1], down[0], simd.neg_f64s(down[1])];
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
        let sign = simd.splat_f64s(sign);
        for (patch, cross) in self.pairing.patches.iter().zip(cross) {
            let row = |sequence: u32| &spectra[sequence as usize * count..][..count];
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

    /// Writes one patch's four correlations at lags `-context..=context`. They are real, so two
    /// share each transform.
    #[inline(always)]
    fn invert<S: Simd>(
        &self,
        simd: S,
        cross: &[f64],
        patch: usize,
        buffer: &mut [f64],
        out: &mut [f64],
    ) {
        let (length, n_lags) = (self.length, 2 * self.context + 1);
        let (pairs, scratch) = complex(buffer).split_at_mut(2 * length);
        let patches = S::as_simd_f64s(cross).0.chunks_exact(PATCH_VECTORS);
        for (bins, sums) in patches.skip(patch).step_by(self.pairing.patches.len()).enumerate() {
            for (pair, sums) in pairs.chunks_exact_mut(length).zip(sums.chunks_exact(4)) {
                let a = simd.interleave_shfl_f64s([sums[0], sums[1]]);
                let b = simd.interleave_shfl_f64s([sums[2], sums[3]]);
                let both =
                    cast_slice::<_, Complex64>(&a).iter().zip(cast_slice::<_, Complex64>(&b));
                for ((a, b), k) in both.zip(bins * S::F64_LANES..=length / 2) {
                    pair[if k > 0 { length - k } else { 0 }] =
                        Complex64::new(a.re + b.im, b.re - a.im);
                    pair[k] = Complex64::new(a.re - b.im, b.re + a.im);
                }
            }
        }
        self.inverse.process_with_scratch(pairs, scratch);
        let gain = 0.5 / length as f64;
        for (out, circular) in out.chunks_mut(2 * n_lags).zip(pairs.chunks(length)) {
            let lags = circular[length - self.context..].iter().chain(circular);
            for (lag, value) in lags.take(n_lags).enumerate() {
                (out[lag], out[n_lags + lag]) = (gain * value.re, gain * value.im);
            }
        }
    }
}

fn complex(values: &mut [f64]) -> &mut [Complex64] {
    cast_slice_mut(values)
}
