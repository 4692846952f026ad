//! What every binding needs: turning a failed check into an exception, and running on a pool.

use numpy::ndarray::{ArrayView, Dimension};
use numpy::{
    PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray, PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use volterrakit_core::block::Run;
use volterrakit_core::loss::Loss;
use volterrakit_core::parallel;

pub fn require(holds: bool, message: &'static str) -> PyResult<()> {
    if holds { Ok(()) } else { Err(PyValueError::new_err(message)) }
}

/// A loss's name, and the parameter of its formula if it has one.
pub type LossArgument = (String, f64);

pub fn loss_named((name, parameter): LossArgument) -> PyResult<Loss> {
    match name.as_str() {
        "squared" => Ok(Loss::Squared),
        "huber" => {
            require(parameter.is_normal() && parameter > 0.0, "the threshold must be above 0")?;
            Ok(Loss::Huber(parameter))
        }
        "logistic" => Ok(Loss::Logistic),
        "poisson" => Ok(Loss::Poisson),
        _ => Err(PyValueError::new_err("there is no loss of that name")),
    }
}

/// A view that follows the array's strides, whatever its memory order.
pub fn view<'a, D: Dimension>(
    array: &'a PyReadonlyArray<f64, D>,
) -> PyResult<ArrayView<'a, f64, D>> {
    require(array.is_aligned(), "the array must be aligned")?;
    Ok(array.as_array())
}

/// The runs, without the empty ones, of a `(k, 2)` array of ascending starts and ends.
pub fn as_runs(runs: PyReadonlyArray2<i64>) -> PyResult<Vec<Run>> {
    let runs = runs.as_array();
    require(runs.ncols() == 2, "runs must be (start, end) pairs")?;
    require(runs.iter().is_sorted() && runs.iter().all(|&row| row >= 0), "runs must ascend")?;
    let runs = runs.rows().into_iter().map(|run| run[0] as usize..run[1] as usize);
    Ok(runs.filter(|run| !run.is_empty()).collect())
}

/// Runs `work` without the GIL, on a pool of `threads` threads.
pub fn run<T: Send>(
    py: Python<'_>,
    threads: usize,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    require(threads > 0, "threads must be at least 1")?;
    py.detach(|| parallel::run(threads, work))
        .map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

/// Zeros from NumPy, which asks for huge pages, and raises MemoryError where Rust would abort.
pub fn zeros(py: Python<'_>, shape: (usize, usize)) -> PyResult<Bound<'_, PyArray2<f64>>> {
    Ok(py.import("numpy")?.call_method1("zeros", (shape,))?.cast_into()?)
}

/// As [`zeros`], for room that is written before it is read.
pub fn empty(py: Python<'_>, len: usize) -> PyResult<Bound<'_, PyArray1<f64>>> {
    Ok(py.import("numpy")?.call_method1("empty", (len,))?.cast_into()?)
}

/// A new matrix, whose row-major zeros `fill` writes over as [`run`] would run it.
pub fn new_matrix<'py>(
    py: Python<'py>,
    shape: (usize, usize),
    threads: usize,
    fill: impl FnOnce(&mut [f64]) + Send,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let matrix = zeros(py, shape)?;
    let mut borrowed = matrix.readwrite();
    let values = borrowed.as_slice_mut()?;
    run(py, threads, || fill(values))?;
    drop(borrowed);
    Ok(matrix)
}
