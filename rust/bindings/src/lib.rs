//! `volterrakit._core`: converts arguments, checks their shapes, releases the GIL and calls the core.

mod checks;
mod filters;
mod moments;
mod network;
mod predict;
mod symmetry;

use pyo3::prelude::*;
use volterrakit_core::simd;

/// The instruction sets that this processor can run, best first.
#[pyfunction]
fn instruction_sets() -> Vec<&'static str> {
    simd::available()
}

/// Makes every kernel use one instruction set. For tests and benchmarks.
#[pyfunction]
fn use_instruction_set(name: &str) -> PyResult<()> {
    checks::require(simd::select(name), "this processor does not have that instruction set")
}

/// Keeps one core's arithmetic busy, and returns the number of multiply-adds done. For benchmarks.
#[pyfunction]
fn saturate(py: Python<'_>, steps: u32) -> usize {
    py.detach(|| simd::saturate(steps as usize))
}

/// The cores that this process may use, given its affinity and its container's quota.
#[pyfunction]
fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::filters::{Bank, Block, Filters};
    #[pymodule_export]
    use super::moments::{Moments, Terms};
    #[pymodule_export]
    use super::network::Network;
    #[pymodule_export]
    use super::predict::{Predictor, Readout, Stream};
    #[pymodule_export]
    use super::symmetry::{
        insertions, multiplicities, pack, packed_power, positions, tuples, unpack,
    };
    #[pymodule_export]
    use super::{available_cores, instruction_sets, saturate, use_instruction_set};
}
