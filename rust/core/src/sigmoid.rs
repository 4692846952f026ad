//! Sigmoids and their parts, free of branches and library calls so that loops over them vectorise.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LOG2_E, SQRT_2};

use pulp::Simd;

use crate::vector::simd::mul_add;

/// The logistic function is `(1 + tanh(u / 2)) / 2`, so it needs no case of its own.
#[derive(Clone, Copy)]
pub enum Sigmoid {
    Tanh,
    Arctan,
}

impl Sigmoid {
    /// Replaces each value by its sigmoid, and writes the derivative there to `slopes`.
    pub(crate) fn apply(self, values: &mut [f64], slopes: &mut [f64]) {
        dispatch!(|simd| self.apply_with(simd, values, slopes))
    }

    #[inline(always)]
    fn apply_with<S: Simd>(self, _: S, values: &mut [f64], slopes: &mut [f64]) {
        match self {
            Self::Tanh => {
                for (value, slope) in values.iter_mut().zip(slopes) {
                    let (decay, change) = decay::<S>(2.0 * value.abs());
                    let inverse = 1.0 / (1.0 + decay);
                    *slope = 4.0 * decay * inverse * inverse;
                    *value = (change * inverse).copysign(*value);
                }
            }
            Self::Arctan => {
                for (value, slope) in values.iter_mut().zip(slopes) {
                    *slope = 1.0 / mul_add::<S>(*value, *value, 1.0);
                    *value = arctan::<S>(*value);
                }
            }
        }
    }
}

/// `exp(-x)` and `exp(-x) - 1` for `x ≥ 0`. It stops falling at 1e-65, so that products of several
/// such values are not denormal.
#[inline(always)]
pub fn decay<S: Simd>(x: f64) -> (f64, f64) {
    // ln 2 in two parts, the first with few enough bits that its multiples are exact.
    const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
    const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    // Adding 1.5 · 2^52 rounds to an integer, and leaves it in the lowest bits.
    const ROUNDER: f64 = 6_755_399_441_055_744.0;
    const INVERSE_FACTORIALS: [f64; 13] = {
        let (mut terms, mut k) = ([1.0; 13], 1);
        while k < terms.len() {
            terms[k] = terms[k - 1] / (k + 1) as f64;
            k += 1;
        }
        terms
    };
    // -x = k ln 2 + r, with |r| ≤ ln 2 / 2.
    let x = if x > 150.0 { 150.0 } else { x };
    let rounded = mul_add::<S>(x, -LOG2_E, ROUNDER);
    let k = rounded - ROUNDER;
    let r = mul_add::<S>(k, -LN_2_LOW, mul_add::<S>(k, -LN_2_HIGH, -x));
    let power = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    let series = r * horner::<S>(&INVERSE_FACTORIALS, r);
    (mul_add::<S>(power, series, power), mul_add::<S>(power, series, power - 1.0))
}

/// `1 / (2k + 1)`: the series of arctanh, and with alternating signs that of arctan.
const INVERSE_ODDS: [f64; 20] = {
    let (mut terms, mut k) = ([1.0; 20], 1);
    while k < terms.len() {
        terms[k] = 1.0 / (2 * k + 1) as f64;
        k += 1;
    }
    terms
};

/// `ln(1 + x)` for x from 0 to 1, as `2 arctanh(x / (2 + x))`.
#[inline(always)]
pub fn ln_1p<S: Simd>(x: f64) -> f64 {
    let z = x / (2.0 + x);
    2.0 * z * horner::<S>(&INVERSE_ODDS[..16], z * z)
}

#[inline(always)]
fn arctan<S: Simd>(x: f64) -> f64 {
    // The angle is measured from the nearest of 0, π/4 and π/2, so that |z| ≤ tan(π/8).
    let a = x.abs();
    let (base, rise, run) =
        if a > SQRT_2 - 1.0 { (FRAC_PI_4, a - 1.0, a + 1.0) } else { (0.0, a, 1.0) };
    let (base, rise, run) = if a > SQRT_2 + 1.0 { (FRAC_PI_2, -1.0, a) } else { (base, rise, run) };
    let z = rise / run;
    mul_add::<S>(z, horner::<S>(&INVERSE_ODDS, -z * z), base).copysign(x)
}

#[inline(always)]
fn horner<S: Simd>(coefs: &[f64], x: f64) -> f64 {
    let mut sum = coefs[coefs.len() - 1];
    for k in (0..coefs.len() - 1).rev() {
        sum = mul_add::<S>(sum, x, coefs[k]);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_is_within_a_few_roundings_of_the_standard_one() {
        let near = |got: f64, want: f64| (got - want).abs() <= 8e-16 * want.abs();
        let sizes = (-3000..400).map(|i| 1.02_f64.powi(i)).chain([0.0, 1e300, f64::INFINITY]);
        let points: Vec<f64> = sizes.flat_map(|x| [x, -x]).collect();
        let exact = [f64::tanh, f64::atan];
        for (sigmoid, exact) in [Sigmoid::Tanh, Sigmoid::Arctan].into_iter().zip(exact) {
            let (mut values, mut slopes) = (points.clone(), points.clone());
            sigmoid.apply(&mut values, &mut slopes);
            assert!(values.iter().zip(&points).all(|(&got, &x)| near(got, exact(x))));
        }
        let mut fractions = points.iter().filter(|x| (0.0..=1.0).contains(*x));
        assert!(fractions.all(|&x| near(ln_1p::<pulp::Scalar>(x), x.ln_1p())));
    }
}
