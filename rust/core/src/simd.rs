//! The choice of vector instructions at run time.

use std::sync::atomic::{AtomicUsize, Ordering};

use pulp::{Arch, Simd};

/// Evaluates `$body` with `$simd` bound to the chosen instruction set. Whatever the body calls
/// must be `#[inline(always)]`, or it is compiled without those instructions.
macro_rules! dispatch {
    (|$simd:ident| $body:expr) => {
        match $crate::simd::arch() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => dispatch!(@run $simd, $body),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => dispatch!(@run $simd, $body),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => dispatch!(@run $simd, $body),
            _ => {
                let $simd = pulp::Scalar;
                $body
            }
        }
    };
    (@run $simd:ident, $body:expr) => {
        pulp::Simd::vectorize($simd, #[inline(always)] || $body)
    };
}

/// The instruction sets of this architecture, best first, each with its token if it can run.
type Candidate = (&'static str, fn() -> Option<Arch>);
const CANDIDATES: &[Candidate] = &[
    #[cfg(target_arch = "x86_64")]
    ("avx512", || pulp::x86::V4::try_new().map(Arch::V4)),
    #[cfg(target_arch = "x86_64")]
    ("avx2", || pulp::x86::V3::try_new().map(Arch::V3)),
    #[cfg(target_arch = "aarch64")]
    ("neon", || pulp::aarch64::Neon::try_new().map(Arch::Neon)),
    ("scalar", || Some(Arch::Scalar)),
];

static BEST_ALLOWED: AtomicUsize = AtomicUsize::new(0);

/// The instruction set that kernels use.
#[inline]
pub fn arch() -> Arch {
    let allowed = &CANDIDATES[BEST_ALLOWED.load(Ordering::Relaxed)..];
    allowed.iter().find_map(|(_, token)| token()).unwrap_or(Arch::Scalar)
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
