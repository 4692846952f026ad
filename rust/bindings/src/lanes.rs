//! Large state-space networks, on many stretches at once and in float32.

use numpy::ndarray::Dimension;
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyArrayMethods, PyReadonlyArray, PyReadonlyArray1,
    PyReadonlyArray2, PyReadonlyArray3, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use volterrakit_core::state_space::lanes::{self as core, Sizes};

use crate::checks::{require, run};

/// Above what the trainer asks for, and below what could exhaust the memory.
const MAX_KEPT: usize = 1 << 29;

type Simulation<'py> = (Bound<'py, PyArray3<f32>>, Bound<'py, PyArray2<f32>>);

#[pyclass(module = "volterrakit._core")]
pub struct Lanes(core::Lanes);

fn in_order<'a, D: Dimension>(
    array: &'a PyReadonlyArray<f32, D>,
    shape: &[usize],
) -> PyResult<&'a [f32]> {
    require(array.shape() == shape, "an array has the wrong shape")?;
    require(
        array.is_c_contiguous() && array.is_aligned(),
        "arrays must be aligned and in C order",
    )?;
    Ok(array.as_slice()?)
}

#[pymethods]
impl Lanes {
    /// `sizes` are the numbers of states, inputs, outputs and units. There are `count` stretches of
    /// this `length`.
    #[new]
    fn new(sizes: [u16; 4], count: u16, length: u16) -> PyResult<Self> {
        let [n_states, n_inputs, n_outputs, n_units] = sizes.map(usize::from);
        let (count, length) = (usize::from(count), usize::from(length));
        require(![n_states, n_inputs, n_outputs, count, length].contains(&0), "a size is 0")?;
        let width = n_states + n_inputs + n_outputs + 2 * n_units;
        let kept = count.next_multiple_of(16) * width * length.max(width);
        require(kept <= MAX_KEPT, "the stretches are too many or too long")?;
        Ok(Self(core::Lanes::new(Sizes { n_states, n_inputs, n_outputs, n_units, length }, count)))
    }

    /// The outputs, and each stretch's last state. `weights` are `matrix` and then `mix`.
    fn simulate<'py>(
        &mut self,
        weights: PyReadonlyArray1<f32>,
        x: PyReadonlyArray3<'py, f32>,
        starts: PyReadonlyArray2<f32>,
        threads: usize,
    ) -> PyResult<Simulation<'py>> {
        let (py, sizes, count) = (x.py(), self.0.sizes, self.0.count);
        let weights = in_order(&weights, &[sizes.n_weights()])?;
        let x = in_order(&x, &[count, sizes.length, sizes.n_inputs])?;
        let mut states = in_order(&starts, &[count, sizes.n_states])?.to_vec();
        let mut y = vec![0.0; count * sizes.length * sizes.n_outputs];
        run(py, threads, || self.0.simulate(weights, x, &mut states, &mut y))?;
        Ok((
            y.into_pyarray(py).reshape([count, sizes.length, sizes.n_outputs])?,
            states.into_pyarray(py).reshape([count, sizes.n_states])?,
        ))
    }

    /// The gradient of `Σ cotangents · y` in the weights, for the latest simulation.
    fn pull_back<'py>(
        &mut self,
        cotangents: PyReadonlyArray3<'py, f32>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (py, sizes) = (cotangents.py(), self.0.sizes);
        require(self.0.has_simulated(), "there is no simulation to pull back through")?;
        let cotangents = in_order(&cotangents, &[self.0.count, sizes.length, sizes.n_outputs])?;
        Ok(run(py, threads, || self.0.pull_back(cotangents))?.into_pyarray(py))
    }
}
