//! Jᵀ times a vector, by one pass backwards in time. It costs a few simulations.

use rayon::prelude::*;

use super::{Dynamics, Stretches, add_scaled};

impl Dynamics {
    /// The gradient of `Σ cotangents · y`: in the parameters, then in each starting state.
    /// A cotangent that is NaN counts as zero.
    pub fn pull_back(&self, stretches: Stretches, cotangents: &[f64]) -> Vec<f64> {
        let of = |index| dispatch!(|_simd| self.pull_back_one(stretches, index, cotangents));
        let parts: Vec<_> = (0..stretches.count()).into_par_iter().map(of).collect();
        let mut total = vec![0.0; self.parameters.len()];
        for (gradient, start) in parts {
            add_scaled(&mut total, 1.0, &gradient);
            total.extend(start);
        }
        total
    }

    #[inline(always)]
    fn pull_back_one(
        &self,
        stretches: Stretches,
        index: usize,
        cotangents: &[f64],
    ) -> (Vec<f64>, Vec<f64>) {
        let (n_states, width, span) = (self.n_states, self.width(), stretches.rows(index));
        let mut step = self.begin(stretches, index);
        let (mut rows, mut points) = (Vec::with_capacity(span.len() * width), Vec::new());
        let mut errors = Vec::with_capacity(span.len() * self.n_outputs);
        for n in span.clone() {
            self.advance(&mut step, stretches, n);
            rows.extend_from_slice(&step.row);
            points.extend_from_slice(&step.points);
            errors.extend_from_slice(&step.errors);
        }
        // The slopes of the sum in `[s(n + 1), y(n)]`, and in the row.
        let (mut later, mut earlier) = (vec![0.0; step.next.len()], vec![0.0; width]);
        let mut gradient = vec![0.0; self.parameters.len()];
        for (place, row) in rows.chunks_exact(width).enumerate().rev() {
            let own = &cotangents[(span.start + place) * self.n_outputs..];
            for (slope, cotangent) in later[n_states..].iter_mut().zip(own) {
                *slope = if cotangent.is_nan() { 0.0 } else { *cotangent };
            }
            let fed_back = errors[place * self.n_outputs..][..self.n_outputs].iter().enumerate();
            for (output, error) in fed_back.filter(|(_, error)| !error.is_nan()) {
                for (i, gain) in self.gains(output).enumerate() {
                    gradient[self.gain.start + i * self.n_outputs + output] += later[i] * error;
                    later[n_states + output] -= later[i] * gain;
                }
            }
            earlier.fill(0.0);
            for (i, &slope) in later.iter().enumerate() {
                add_scaled(&mut gradient[i * width..], slope, row);
                add_scaled(&mut earlier, slope, &self.parameters[i * width..]);
            }
            for (unit, curve) in self.curves.iter().enumerate() {
                let point = &points[place * self.curves.len() + unit];
                let slope = earlier[self.n_linear() + unit];
                add_scaled(&mut gradient[curve.start + point.first..], slope, &point.weights);
                add_scaled(&mut gradient[self.mix(unit)], slope * point.slope, row);
                let mix = &self.parameters[self.mix(unit)];
                add_scaled(&mut earlier[..n_states], slope * point.slope, mix);
            }
            later[..n_states].copy_from_slice(&earlier[..n_states]);
        }
        later.truncate(n_states);
        (gradient, later)
    }
}
