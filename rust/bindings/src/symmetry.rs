//! The symmetry maps. Tables come back flat.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use volterrakit_core::parallel::threads_for;
use volterrakit_core::{contraction, symmetry as core};

use crate::checks::{new_matrix, require, view};

type Flat<'py, T> = PyResult<Bound<'py, PyArray1<T>>>;

/// Positions are 32-bit, and a larger table would not fit in memory.
fn bounded(size: Option<usize>) -> PyResult<usize> {
    require(
        size.is_some_and(|size| (1..1 << 30).contains(&size)),
        "the table is empty or too large",
    )?;
    Ok(size.unwrap_or(0))
}

fn packed_size(m: usize, p: u8) -> PyResult<usize> {
    require(m > 0, "m must be at least 1")?;
    let size = bounded(core::count(m, p.into()))?;
    bounded(Some(size * usize::from(p.max(1))))?;
    Ok(size)
}

fn dense_size(m: usize, p: u8) -> PyResult<usize> {
    packed_size(m, p)?;
    bounded(m.checked_pow(p.into()))
}

#[pyfunction]
pub fn tuples(py: Python<'_>, m: usize, p: u8) -> Flat<'_, u32> {
    packed_size(m, p)?;
    Ok(py.detach(|| core::tuples(m, p.into())).into_pyarray(py))
}

#[pyfunction]
pub fn multiplicities(py: Python<'_>, m: usize, p: u8) -> Flat<'_, f64> {
    packed_size(m, p)?;
    Ok(py.detach(|| core::multiplicities(m, p.into())).into_pyarray(py))
}

#[pyfunction]
pub fn insertions(py: Python<'_>, m: usize, p: u8) -> Flat<'_, u32> {
    packed_size(m, p)?;
    require(p > 0, "p must be at least 1")?;
    Ok(py.detach(|| core::insertions(m, p.into())).into_pyarray(py))
}

#[pyfunction]
pub fn positions(py: Python<'_>, m: usize, p: u8) -> Flat<'_, u32> {
    dense_size(m, p)?;
    Ok(py.detach(|| core::positions(m, p.into())).into_pyarray(py))
}

#[pyfunction]
pub fn pack<'py>(
    py: Python<'py>,
    kernel: PyReadonlyArray1<f64>,
    m: usize,
    p: u8,
) -> Flat<'py, f64> {
    let kernel = kernel.as_slice()?;
    require(kernel.len() == dense_size(m, p)?, "the kernel must have m ** p entries")?;
    Ok(py.detach(|| core::pack(kernel, m, p.into())).into_pyarray(py))
}

#[pyfunction]
pub fn unpack<'py>(
    py: Python<'py>,
    packed: PyReadonlyArray1<f64>,
    m: usize,
    p: u8,
) -> Flat<'py, f64> {
    let packed = packed.as_slice()?;
    dense_size(m, p)?;
    require(packed.len() == packed_size(m, p)?, "wrong number of packed coefficients")?;
    Ok(py.detach(|| core::unpack(packed, m, p.into())).into_pyarray(py))
}

#[pyfunction]
#[pyo3(signature = (r, p, threads, direction=None))]
pub fn packed_power<'py>(
    py: Python<'py>,
    r: PyReadonlyArray2<f64>,
    p: u8,
    threads: usize,
    direction: Option<PyReadonlyArray2<f64>>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (r, direction) = (view(&r)?, direction.as_ref().map(view).transpose()?);
    require(p > 0 && r.is_square(), "r must be square, and p at least 1")?;
    require(
        direction.is_none_or(|direction| direction.dim() == r.dim()),
        "direction must match r",
    )?;
    let size = packed_size(r.nrows(), p)?;
    new_matrix(py, (size, size), threads, |out| core::packed_power(r, direction, p.into(), out))
}

/// For each column of `entries`, which is a symmetric tensor, and each row of `chosen`: the tensor
/// with its axes summed against those columns of `matrix`.
#[pyfunction]
pub fn at_columns<'py>(
    entries: PyReadonlyArray2<'py, f64>,
    matrix: PyReadonlyArray2<f64>,
    chosen: PyReadonlyArray2<u32>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (py, entries, matrix, chosen) =
        (entries.py(), view(&entries)?, view(&matrix)?, chosen.as_array());
    let is_known = |&column: &u32| (column as usize) < matrix.ncols();
    require(!chosen.is_empty() && chosen.iter().all(is_known), "no such column")?;
    let order = u8::try_from(chosen.ncols())?;
    require(packed_size(matrix.nrows(), order)? == entries.nrows(), "each tuple needs a row")?;
    let threads = threads_for(40.0 * entries.len() as f64, threads);
    new_matrix(py, (entries.ncols(), chosen.nrows()), threads, |out| {
        contraction::at_columns(entries, matrix, chosen, out)
    })
}
