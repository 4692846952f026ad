//! Adaptive filters.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use volterrakit_core::adaptive::{self as core, Learner, Rule};

use crate::checks::{require, view};
use crate::filters::Filters;
use crate::moments::Terms;

/// Above the estimator's limit, and below what could exhaust the memory.
const MAX_SQUARED_TERMS: usize = 10_000;

type Vector<'py> = Bound<'py, PyArray1<f64>>;

/// With `forgetting`, recursive least squares; otherwise normalised LMS with `step`.
#[pyclass(module = "volterrakit._core")]
pub struct Adaptive(Learner);

fn read(values: Vec<&mut f64>) -> Vec<f64> {
    values.into_iter().map(|value| *value).collect()
}

fn write(values: Vec<&mut f64>, given: PyReadonlyArray1<f64>) -> PyResult<()> {
    let given = view(&given)?;
    require(given.len() == values.len(), "the state is for another filter")?;
    values.into_iter().zip(given).for_each(|(value, given)| *value = *given);
    Ok(())
}

#[pymethods]
impl Adaptive {
    #[new]
    fn new(
        filters: &Filters,
        terms: &Terms,
        forgetting: Option<f64>,
        step: f64,
        silence: f64,
    ) -> PyResult<Self> {
        require(filters.0.width() == terms.0.width, "the terms are for other filters")?;
        require(forgetting.is_none() || terms.0.count() <= MAX_SQUARED_TERMS, "too many terms")?;
        let rule = forgetting.map_or(Rule::Normalised(step), Rule::LeastSquares);
        let state = core::Adaptive::new(filters.0.clone(), terms.0.clone(), rule, silence);
        Ok(Self(Learner::new(state)))
    }

    /// Each prediction, made before its sample is learned. A NaN in `y` is not learned.
    fn process<'py>(
        &mut self,
        x: PyReadonlyArray2<'py, f64>,
        y: PyReadonlyArray1<f64>,
    ) -> PyResult<Vector<'py>> {
        let (py, x, y) = (x.py(), view(&x)?, view(&y)?.to_vec());
        let shape = (y.len(), self.0.state.filters.channels.len());
        require(x.dim() == shape, "x needs y's rows, and one column per input")?;
        let mut out = vec![0.0; y.len()];
        py.detach(|| self.0.process(x, &y, &mut out));
        Ok(out.into_pyarray(py))
    }

    fn copy(&self) -> Self {
        Self(Learner::new(self.0.state.clone()))
    }

    /// The constant and each term's coefficient, in the user's units.
    fn coefficients<'py>(&self, py: Python<'py>) -> Vector<'py> {
        self.0.state.estimate.coefficients().into_pyarray(py)
    }

    /// What has been learned, and the state of the filters.
    fn state<'py>(&mut self, py: Python<'py>) -> (Vector<'py>, Vector<'py>) {
        let learned = read(self.0.state.estimate.learned()).into_pyarray(py);
        (learned, read(self.0.state.filters.state()).into_pyarray(py))
    }

    /// Takes what `state` gave. Without `recent`, the filters stay as they are.
    fn restore(
        &mut self,
        learned: PyReadonlyArray1<f64>,
        recent: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<()> {
        write(self.0.state.estimate.learned(), learned)?;
        self.0.state.estimate.set_gains();
        recent.map_or(Ok(()), |recent| write(self.0.state.filters.state(), recent))
    }
}
