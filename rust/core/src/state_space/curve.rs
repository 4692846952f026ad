//! A unit's curve: a uniform cubic B-spline on [-1, 1], its tangent out to ±2, and flat beyond.

/// The curve at one place. Only four coefficients act there.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub first: usize,
    pub weights: [f64; 4],
    pub value: f64,
    pub slope: f64,
}

/// K intervals have K + 3 coefficients.
#[inline(always)]
pub fn at(coefficients: &[f64], z: f64) -> Point {
    let n_intervals = coefficients.len() - 3;
    let (half, inside) = (n_intervals as f64 / 2.0, z.clamp(-1.0, 1.0));
    let place = (inside + 1.0) * half;
    let first = (place as u32 as usize).min(n_intervals - 1);
    let (t, past) = (place - first as u32 as f64, (z.clamp(-2.0, 2.0) - inside) * half);
    let (u, sixth) = (1.0 - t, 1.0 / 6.0);
    let middle = |t: f64| t * t * (0.5 * t - 1.0) + 4.0 * sixth;
    let values = [u * u * (u * sixth), middle(t), middle(u), t * t * (t * sixth)];
    let slopes = [-0.5 * u * u, t * (1.5 * t - 2.0), u * (2.0 - 1.5 * u), 0.5 * t * t];
    let weights = std::array::from_fn(|i| values[i] + past * slopes[i]);
    let c = &coefficients[first..first + 4];
    let dot = |w: [f64; 4]| (w[0] * c[0] + w[1] * c[1]) + (w[2] * c[2] + w[3] * c[3]);
    let slope = if z.abs() < 2.0 { dot(slopes) * half } else { 0.0 };
    Point { first, weights, value: dot(weights), slope }
}
