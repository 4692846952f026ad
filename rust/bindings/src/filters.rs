//! Banks, the filters of all inputs, and blocks of samples.

use numpy::{
    Complex64, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use volterrakit_core::block;
use volterrakit_core::filters::{self as core, Cascade, Channel, Finite, Units};

use crate::checks::{as_runs, require, view};

/// The functions of one input.
#[pyclass(frozen, module = "volterrakit._core")]
pub struct Bank(core::Bank);

#[pymethods]
impl Bank {
    #[staticmethod]
    fn taps(n_lags: u32) -> PyResult<Self> {
        require(n_lags > 0, "a bank needs at least one lag")?;
        Ok(Self(core::Bank::Taps(n_lags as usize)))
    }

    #[staticmethod]
    fn finite(responses: PyReadonlyArray2<f64>) -> PyResult<Self> {
        let responses = view(&responses)?;
        require(!responses.is_empty(), "a bank needs at least one function and one lag")?;
        Ok(Self(core::Bank::Finite(Finite::new(responses))))
    }

    #[staticmethod]
    fn cascade(poles: Vec<Complex64>, n_functions: u32, tail: u32) -> PyResult<Self> {
        require(n_functions > 0 && !poles.is_empty(), "a bank needs a function and a pole")?;
        require(poles.iter().all(|pole| pole.norm() < 1.0), "poles must be in the unit circle")?;
        Ok(Self(core::Bank::Cascade(Cascade::new(&poles, n_functions as usize, tail as usize))))
    }

    /// The coefficients of each all-pass section. A finite bank has none.
    #[getter]
    fn sections(&self) -> Vec<[f64; 4]> {
        match &self.0 {
            core::Bank::Cascade(cascade) => cascade.coefficients(),
            _ => Vec::new(),
        }
    }
}

/// The banks of all inputs, at rest. Each channel is (bank, delay, centre, scale, rest).
#[pyclass(frozen, module = "volterrakit._core")]
pub struct Filters(pub core::Filters);

type ChannelArguments<'py> = (PyRef<'py, Bank>, u32, f64, f64, f64);

#[pymethods]
impl Filters {
    #[new]
    fn new(channels: Vec<ChannelArguments>) -> PyResult<Self> {
        require(!channels.is_empty(), "there must be at least one input")?;
        let channel = |(bank, delay, centre, scale, rest): ChannelArguments| {
            Channel::new(bank.0.clone(), delay as usize, Units { centre, scale }, rest)
        };
        Ok(Self(core::Filters { channels: channels.into_iter().map(channel).collect() }))
    }

    /// Filters whose outputs are their `width` inputs.
    #[staticmethod]
    fn passing(width: usize) -> PyResult<Self> {
        require(width > 0, "there must be at least one column")?;
        Ok(Self(core::Filters::passing(width)))
    }

    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }

    #[getter]
    fn depth(&self) -> usize {
        self.0.depth()
    }
}

/// Samples, the filters they go through, the (centre, scale) of each output, the runs of rows to
/// use, and each sample's weight if they differ.
#[pyclass(frozen, module = "volterrakit._core")]
pub struct Block {
    filters: Py<Filters>,
    x: Py<PyArray2<f64>>,
    y: Py<PyArray2<f64>>,
    y_units: Vec<Units>,
    runs: Vec<block::Run>,
    weights: Option<Py<PyArray1<f64>>>,
}

#[pymethods]
impl Block {
    #[new]
    #[pyo3(signature = (filters, x, y, y_units, runs, weights=None))]
    fn new(
        filters: Py<Filters>,
        x: Py<PyArray2<f64>>,
        y: Py<PyArray2<f64>>,
        y_units: Vec<(f64, f64)>,
        runs: PyReadonlyArray2<i64>,
        weights: Option<Py<PyArray1<f64>>>,
    ) -> PyResult<Self> {
        let runs = as_runs(runs)?;
        let y_units = y_units.into_iter().map(|(centre, scale)| Units { centre, scale }).collect();
        Ok(Self { filters, x, y, y_units, runs, weights })
    }

    /// A block whose samples `v` are basis outputs already, and whose `y` is in inner units.
    #[staticmethod]
    #[pyo3(signature = (v, y, runs, weights=None))]
    fn of_columns(
        py: Python<'_>,
        v: Py<PyArray2<f64>>,
        y: Py<PyArray2<f64>>,
        runs: PyReadonlyArray2<i64>,
        weights: Option<Py<PyArray1<f64>>>,
    ) -> PyResult<Self> {
        let (width, n_outputs) = (v.bind(py).shape()[1], y.bind(py).shape()[1]);
        let filters = Py::new(py, Filters::passing(width)?)?;
        Self::new(filters, v, y, vec![(0.0, 1.0); n_outputs], runs, weights)
    }

    #[getter]
    fn n_outputs(&self) -> usize {
        self.y_units.len()
    }

    #[getter]
    fn n_rows(&self) -> usize {
        self.runs.iter().map(block::Run::len).sum()
    }
}

impl Block {
    /// Lends the core's view of this block to `work`, once its shapes are checked.
    pub fn lend<T>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&block::Block) -> PyResult<T>,
    ) -> PyResult<T> {
        let (x, y) = (self.x.bind(py).try_readonly()?, self.y.bind(py).try_readonly()?);
        let (x, y, filters) = (view(&x)?, view(&y)?, &self.filters.get().0);
        require(x.ncols() == filters.channels.len(), "x needs one column per input")?;
        require(
            y.dim() == (x.nrows(), self.y_units.len()),
            "y needs x's rows, and units per column",
        )?;
        require(self.runs.last().is_none_or(|run| run.end <= x.nrows()), "a run passes the end")?;
        let weights = self.weights.as_ref().map(|own| own.bind(py).try_readonly()).transpose()?;
        let weights = weights.as_ref().map(view).transpose()?;
        require(weights.is_none_or(|own| own.len() == x.nrows()), "each row needs one weight")?;
        work(&block::Block {
            weights,
            filters,
            x,
            y,
            y_units: self.y_units.clone(),
            runs: self.runs.clone(),
        })
    }
}
