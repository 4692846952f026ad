//! Moments on taps as correlations, by FFT.
//!
//! Every term is a lagged copy of an anchored one, so a moment is the correlation of two of a few
//! product sequences at some lag. Their cross-spectra are summed over frames and inverted once.
//!
//! Two frames share each complex transform, as its real and imaginary parts: the real part of the
//! complex correlation is the sum of the two real ones.

use std::collections::HashMap;
use std::sync::Arc;

use num_complex::Complex64;
use pulp::Simd;
use pulp::bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;
use rustfft::{Fft, FftPlanner};

use super::frames::{self, Frame, Source};
use super::shifts::Shifts;
use crate::block::Block;
use crate::patches::Cover;
use crate::simd::lanes;
use crate::terms::Terms;
use crate::tile::Aligned;

/// The transforms of each sequence that are held at once, and summed in registers.
const BATCH: usize = 16;
/// Patches are two by two complex sums.
const PATCH_VECTORS: usize = 8;

pub struct Spectra {
    length: usize,
    context: usize,
    sources: Vec<Source>,
    /// Each sequence is a product of (source, lag).
    sequences: Vec<Vec<(usize, usize)>>,
    cover: Cover<2, 2>,
    /// Where each moment lies among the correlations, which are laid out `[slot][context + lag]`.
    picks: Vec<usize>,
    forward: Arc<dyn Fft<f64>>,
    inverse: Arc<dyn Fft<f64>>,
}

impl Spectra {
    pub fn new(
        terms: &Terms,
        n_outputs: usize,
        shifts: &Shifts,
        moments: &[(u32, u32)],
        length: usize,
    ) -> Self {
        let context = shifts.longest_lag();
        let n_inputs = shifts.variables.last().map_or(0, |variable| variable.0 + 1);
        let sources: Vec<_> = (0..n_inputs)
            .map(Source::Input)
            .chain([Source::Constant])
            .chain((0..n_outputs).map(Source::Output))
            .collect();
        let (sequences, copies) = list_sequences(terms, shifts, n_inputs, n_outputs);

        let (mut pairs, mut known) = (Vec::new(), HashMap::new());
        let mut locate = |&(left, right): &(u32, u32)| {
            let ((a, _), (b, lag)) = (copies[left as usize], copies[right as usize]);
            let (pair, at) = if a <= b { ((a, b), context + lag) } else { ((b, a), context - lag) };
            let index = *known.entry(pair).or_insert_with(|| {
                pairs.push(pair);
                pairs.len() - 1
            });
            (index, at)
        };
        let located: Vec<_> = moments.iter().map(&mut locate).collect();
        let cover = Cover::new(&pairs);
        let pick =
            |&(pair, at): &(usize, usize)| cover.slots[pair] as usize * (2 * context + 1) + at;
        let picks = located.iter().map(pick).collect();

        let mut planner = FftPlanner::new();
        let (forward, inverse) =
            (planner.plan_fft_forward(length), planner.plan_fft_inverse(length));
        Self { length, context, sources, sequences, cover, picks, forward, inverse }
    }

    pub fn cost(&self) -> f64 {
        let length = self.length as f64;
        let per_sample = 2 * self.cover.slots.len() + self.sequences.len() * length.log2() as usize;
        per_sample as f64 * length / (length - 2.0 * self.context as f64)
    }

    /// The block's moments, in the order they were listed.
    pub fn sum(&self, block: &Block) -> Vec<f64> {
        let (added, subtracted) = frames::cut(&block.runs, self.length, self.context);
        let transform_len = 2 * self.length;
        // `tapes` is [transform][source][time], `spectra` is [sequence][bins][transform] and
        // `cross` is [bins][patch], where "bins" is one vector of frequencies.
        let mut tapes = Aligned::zeros(BATCH * self.sources.len() * transform_len);
        let mut spectra = Aligned::zeros(self.sequences.len() * self.sequence_stride());
        let mut cross = Aligned::zeros(self.cover.n_slots() * transform_len);
        let bins_len = self.cover.patches.len() * PATCH_VECTORS * lanes();

        for (sign, frames) in [(1.0, added), (-1.0, subtracted)] {
            for batch in frames.chunks(2 * BATCH) {
                let count = batch.len().div_ceil(2);
                let tapes = &mut tapes[..count * self.sources.len() * transform_len];
                (tapes.par_chunks_mut(self.sources.len() * transform_len).zip(batch.par_chunks(2)))
                    .for_each(|(tapes, frames)| self.record(block, frames, tapes));
                (spectra.par_chunks_mut(self.sequence_stride()).zip(&self.sequences)).for_each(
                    |(out, factors)| dispatch!(|simd| self.transform(simd, tapes, factors, out)),
                );
                cross.par_chunks_mut(bins_len).enumerate().for_each(|(bins, cross)| {
                    dispatch!(|simd| self.correlate(simd, &spectra, bins, count, sign, cross))
                });
            }
        }

        let patch_len = 4 * (2 * self.context + 1);
        let mut correlations = vec![0.0; self.cover.patches.len() * patch_len];
        correlations.par_chunks_mut(patch_len).enumerate().for_each_init(
            || (Aligned::zeros(4 * transform_len), scratch_for(&*self.inverse)),
            |(buffer, scratch), (patch, out)| {
                dispatch!(|simd| self.invert(simd, &cross, patch, buffer, scratch, out))
            },
        );
        self.picks.iter().map(|&pick| correlations[pick]).collect()
    }

    /// The padding keeps the sequences out of each other's cache sets.
    fn sequence_stride(&self) -> usize {
        BATCH * (2 * self.length + 16)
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

    /// Forms and transforms one sequence on each tape.
    #[inline(always)]
    fn transform<S: Simd>(
        &self,
        simd: S,
        tapes: &[f64],
        factors: &[(usize, usize)],
        out: &mut [f64],
    ) {
        let (len, lead) = (2 * self.length, 2 * self.context);
        let mut buffers = Aligned::zeros(2 * len + 2 * self.forward.get_outofplace_scratch_len());
        let (product, others) = buffers.split_at_mut(len);
        let (spectrum, scratch) = others.split_at_mut(len);
        let out = S::as_mut_simd_f64s(out).0.as_chunks_mut::<2>().0;
        for (index, tapes) in tapes.chunks(self.sources.len() * len).enumerate() {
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
            self.forward.process_outofplace_with_scratch(
                complex(product),
                complex(spectrum),
                complex(scratch),
            );
            let pairs = S::as_simd_f64s(spectrum).0.as_chunks::<2>().0;
            for (bins, &pair) in pairs.iter().enumerate() {
                out[bins * BATCH + index] = simd.deinterleave_shfl_f64s(pair);
            }
        }
    }

    /// `cross[a, b] += sign · Σ spectra[a] · conj(spectra[b])` on one vector of frequencies.
    #[inline(always)]
    fn correlate<S: Simd>(
        &self,
        simd: S,
        spectra: &[f64],
        bins: usize,
        count: usize,
        sign: f64,
        cross: &mut [f64],
    ) {
        let stride = self.sequence_stride() / (2 * S::F64_LANES);
        let spectra = &S::as_simd_f64s(spectra).0.as_chunks::<2>().0[bins * BATCH..];
        let cross = S::as_mut_simd_f64s(cross).0.as_chunks_mut::<PATCH_VECTORS>().0;
        let sign = simd.splat_f64s(sign);
        for (patch, cross) in self.cover.patches.iter().zip(cross) {
            let row = |sequence: u32| &spectra[sequence as usize * stride..][..count];
            let left = [row(patch.left[0]), row(patch.left[1])];
            let right = [row(patch.right[0]), row(patch.right[1])];
            let mut sums = [simd.splat_f64s(0.0); PATCH_VECTORS];
            for t in 0..count {
                for i in 0..2 {
                    for j in 0..2 {
                        let ([a_re, a_im], [b_re, b_im]) = (left[i][t], right[j][t]);
                        let at = 4 * i + 2 * j;
                        sums[at] = simd.mul_add_e_f64s(a_re, b_re, sums[at]);
                        sums[at + 1] = simd.mul_add_e_f64s(a_im, b_re, sums[at + 1]);
                        sums[at] = simd.mul_add_e_f64s(a_im, b_im, sums[at]);
                        sums[at + 1] = simd.negate_mul_add_e_f64s(a_re, b_im, sums[at + 1]);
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
        scratch: &mut [Complex64],
        out: &mut [f64],
    ) {
        let n_bins = self.length / S::F64_LANES;
        let cross = S::as_simd_f64s(cross).0.as_chunks::<2>().0;
        let pairs = S::as_mut_simd_f64s(buffer).0.as_chunks_mut::<2>().0;
        for bins in 0..n_bins {
            for slot in 0..4 {
                let sum = cross[(bins * self.cover.patches.len() + patch) * 4 + slot];
                pairs[slot * n_bins + bins] = simd.interleave_shfl_f64s(sum);
            }
        }
        self.inverse.process_with_scratch(complex(buffer), scratch);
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

fn scratch_for(fft: &dyn Fft<f64>) -> Vec<Complex64> {
    vec![Complex64::ZERO; fft.get_inplace_scratch_len()]
}

type Sequences = Vec<Vec<(usize, usize)>>;

/// Returns the sequences, and for each term and then each output the (sequence, lag) it copies.
fn list_sequences(
    terms: &Terms,
    shifts: &Shifts,
    n_inputs: usize,
    n_outputs: usize,
) -> (Sequences, Vec<(u32, usize)>) {
    let factors = |term: usize| terms.get(term).iter().map(|&v| shifts.variables[v as usize]);
    let mut anchored: Vec<usize> = (0..terms.count()).filter(|&t| shifts.is_anchored(t)).collect();
    // Sequences of one order and span have the same partners, and so share patches.
    anchored.sort_by_key(|&term| (terms.get(term).len(), factors(term).map(|v| v.1).max()));

    let mut sequences: Sequences = (0..=n_outputs).map(|i| vec![(n_inputs + i, 0)]).collect();
    let mut copies = vec![(0, 0); terms.count()];
    for term in anchored {
        copies[term] = (sequences.len() as u32, 0);
        sequences.push(factors(term).collect());
    }
    for term in 1..terms.count() {
        if let Some(earlier) = shifts.earlier[term] {
            copies[term] = (copies[earlier as usize].0, copies[earlier as usize].1 + 1);
        }
    }
    copies.extend((1..=n_outputs as u32).map(|sequence| (sequence, 0)));
    (sequences, copies)
}
