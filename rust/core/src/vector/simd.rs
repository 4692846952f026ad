//! The choice of vector instructions at run time.

use std::sync::atomic::{AtomicUsize, Ordering};

use pulp::Simd;

/// Evaluates `$body` with `$simd` bound to the chosen instruction set. Whatever the body calls
/// must be `#[inline(always)]`, or it is compiled without those instructions.
macro_rules! dispatch {
    (|$simd:ident| $body:expr) => {
        match $crate::vector::simd::chosen() {
            #[cfg(target_arch = "x86_64")]
            $crate::vector::simd::Set::Avx512($simd) => dispatch!(@run $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::vector::simd::Set::Avx2($simd) => dispatch!(@run $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::vector::simd::Set::Neon($simd) => dispatch!(@run $simd, $body),
            $crate::vector::simd::Set::Scalar($simd) => dispatch!(@run $simd, $body),
            $crate::vector::simd::Set::Emulated($simd) => dispatch!(@run $simd, $body),
        }
    };
    (@run $simd:ident, $body:expr) => {
        pulp::Simd::vectorize($simd, $crate::vector::simd::once(#[inline(always)] || $body))
    };
}

/// Makes a closure `FnOnce` and no more. Any other is called through a shim that may not be inlined.
#[inline(always)]
pub fn once<T, F: FnOnce() -> T>(closure: F) -> F {
    closure
}

/// An instruction set, with the token which proves that the processor has it.
pub enum Set {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar(pulp::Scalar),
    /// Eight lanes in plain code, so that any machine can test the layouts that AVX-512 uses.
    Emulated(pulp::Scalar512b),
}

type Candidate = (&'static str, fn() -> Option<Set>);
/// Best first.
const CANDIDATES: &[Candidate] = &[
    #[cfg(target_arch = "x86_64")]
    ("avx512", || pulp::x86::V4::try_new().map(Set::Avx512)),
    #[cfg(target_arch = "x86_64")]
    ("avx2", || pulp::x86::V3::try_new().map(Set::Avx2)),
    #[cfg(target_arch = "aarch64")]
    ("neon", || pulp::aarch64::Neon::try_new().map(Set::Neon)),
    ("scalar", || Some(Set::Scalar(pulp::Scalar))),
    ("emulated512", || Some(Set::Emulated(pulp::Scalar512b))),
];

static BEST_ALLOWED: AtomicUsize = AtomicUsize::new(0);

/// The instruction set that kernels use.
#[inline]
pub fn chosen() -> Set {
    let allowed = &CANDIDATES[BEST_ALLOWED.load(Ordering::Relaxed)..];
    allowed.iter().find_map(|(_, token)| token()).unwrap_or(Set::Scalar(pulp::Scalar))
}

/// The names of the instruction sets that this processor can run, best first.
pub fn available() -> Vec<&'static str> {
    CANDIDATES.iter().filter(|(_, token)| token().is_some()).map(|(name, _)| *name).collect()
}

/// Makes the whole process use the named set, for tests and benchmarks. Call it only while no
/// kernel runs. Returns whether the processor has that set.
pub fn select(name: &str) -> bool {
    let found = CANDIDATES.iter().position(|(known, token)| *known == name && token().is_some());
    found.inspect(|&index| BEST_ALLOWED.store(index, Ordering::Relaxed)).is_some()
}

/// The number of `f64` in one vector of the chosen set.
pub fn lanes() -> usize {
    fn of<S: Simd>(_: S) -> usize {
        S::F64_LANES
    }
    dispatch!(|simd| of(simd))
}

/// `a * b + c`, fused only where that is one instruction and not a library call.
#[inline(always)]
pub fn mul_add<S: Simd>(a: f64, b: f64, c: f64) -> f64 {
    if S::F64_LANES > 1 { a.mul_add(b, c) } else { a * b + c }
}

/// Runs `steps` rounds of independent multiply-adds in registers, to measure the peak rate.
/// Returns the number of multiply-adds done.
pub fn saturate(steps: usize) -> usize {
    #[inline(always)]
    fn run<S: Simd>(simd: S, steps: usize) -> usize {
        let mut sums = std::hint::black_box([simd.splat_f64s(1.0); 12]);
        let half = std::hint::black_box(simd.splat_f64s(0.5));
        for _ in 0..steps {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f64s(*sum, half, half);
            }
        }
        std::hint::black_box(sums).len() * steps * S::F64_LANES
    }
    dispatch!(|simd| run(simd, steps))
}
