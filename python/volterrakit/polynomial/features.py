"""The regressor matrix, for use with other estimators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from volterrakit.arguments import Floats
from volterrakit.bases import Basis, Taps
from volterrakit.bases.front import Front, Units, choose_bases, choose_delays
from volterrakit.model.prediction import check_channels
from volterrakit.model.training import Options, Training, open_samples
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.poles import choose_poles
from volterrakit.polynomial.solve import MAX_AUTO_TERMS
from volterrakit.signals import runs as rows
from volterrakit.signals.arrays import as_signal, check_names
from volterrakit.signals.samples import Samples, run_job
from volterrakit.signals.survey import survey
from volterrakit.work import Work, blas_threads

MAX_MATRIX_ENTRIES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class _Columns:
    front: Front
    layout: Layout
    input_names: tuple[str, ...] | None


class VolterraFeatures(TransformerMixin, BaseEstimator):
    """The regressor matrix: one row for each sample, raw products, no constant.

    Columns go by order, then as `itertools.combinations_with_replacement` lists the functions,
    input by input. The input before a record is taken to be the training mean, and no warm-up is
    removed. `VolterraRegressor` is far faster, as it never forms this matrix.

    Parameters
    ----------
    order : int
        The highest order of product.
    n_lags, basis, delay, n_jobs
        As for every `Model`. An automatic pole needs `y` in `fit`.

    Examples
    --------
    >>> VolterraFeatures(2, n_lags=2).fit([1.0, 2.0, 3.0]).get_feature_names_out().tolist()
    ['x[0]', 'x[1]', 'x[0]^2', 'x[0] x[1]', 'x[1]^2']
    """

    _fitted: _Columns | None = None

    def __init__(
        self,
        order: int = 2,
        *,
        n_lags: int | list[int] | None = None,
        basis: Basis | list[Basis] | None = None,
        delay: int | list[int] = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.n_lags = n_lags
        self.basis = basis
        self.delay = delay
        self.n_jobs = n_jobs

    def fit(self, x: Any, y: Any = None) -> Self:
        """Measures the input's mean, and chooses automatic poles."""
        signal, work = as_signal("x", x), Work(self.n_jobs)
        bases = choose_bases(self.n_lags, self.basis, signal.n_channels)
        delays, layout = choose_delays(self.delay, len(bases)), Layout.of(bases, self.order)
        layout.check_size(bases, MAX_AUTO_TERMS, "in a regressor matrix")
        if any(basis.is_automatic for basis in bases):
            if y is None:
                raise ValueError("An automatic pole is chosen from y. Pass y, or give the pole.")
            with blas_threads(1):
                options = Options(bases, delays, None, from_rest=False, skip_missing=False)
                training = choose_poles(Training.prepare(open_samples(x, y), options, work), layout)
            bases, mean = training.front.bases, training.survey.x.mean
        else:
            mean = survey(Samples(signal), False, work).x.mean
        front = Front(bases, delays, Units.unchanged(len(bases)), mean)
        self._fitted = _Columns(front, layout, signal.channel_names)
        return self

    def transform(self, x: Any, history: Any = None) -> Any:
        """The `(n, n_terms)` matrix; for a list of records, a list of them."""
        columns, signal, work = self._state, as_signal("x", x), Work(self.n_jobs)
        front, n_terms = columns.front, columns.layout.n_terms
        check_channels(signal, len(front.bases), columns.input_names, self)
        if sum(signal.lengths) * n_terms > MAX_MATRIX_ENTRIES:
            raise ValueError(
                f"{sum(signal.lengths):,} rows of {n_terms:,} terms are over the limit of "
                f"{MAX_MATRIX_ENTRIES:,} entries. Transform the record in blocks with history=, "
                "or use VolterraRegressor, which never forms this matrix."
            )
        samples, terms = Samples(signal, history=history), columns.layout.compile()
        if samples.is_lazy:
            raise TypeError("VolterraFeatures builds its matrix in memory. Pass x.compute().")
        survey(samples, False, work)
        runs, size = rows.as_runs(samples.x.records), int(samples.x.records[-1, 1])
        matrix: Floats = np.empty((0, n_terms))
        for _, call in samples.calls(front.block, runs, front.filters.depth, size, work.threads):
            block = run_job(*call)
            matrix = work.run(30 * block.n_rows * n_terms, terms.regressors, block, work.threads)
        return np.split(matrix, np.cumsum(signal.lengths)[:-1]) if signal.is_list else matrix

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Names such as `x[0] x[3]` for lags, delay included, and `x[b2]` for basis functions."""
        columns, n_inputs = self._state, self.n_features_in_
        names = columns.input_names or (
            [f"x{i}" for i in range(n_inputs)] if n_inputs > 1 else ["x"]
        )
        if input_features is not None:
            names = tuple(map(str, np.asarray(input_features)))
            if len(names) != n_inputs:
                raise ValueError(f"input_features should have length equal to {n_inputs}.")
            check_names("input_features", names, columns.input_names)
        functions = [
            f"{name}[{delay + j}]" if isinstance(basis, Taps) else f"{name}[b{j}]"
            for name, basis, delay in zip(
                names, columns.front.bases, columns.front.delays, strict=True
            )
            for j in range(basis.size)
        ]
        return np.array(list(columns.layout.names(functions)), dtype=object)

    @property
    def basis_(self) -> Basis | list[Basis]:
        """The basis with its poles chosen; with several inputs, a list of one for each."""
        return self._state.front.public_bases()

    @property
    def n_features_in_(self) -> int:
        """The number of inputs."""
        return len(self._state.front.bases)

    @property
    def _state(self) -> _Columns:
        if self._fitted is None:
            raise NotFittedError("This VolterraFeatures is not fitted yet. Call fit first.")
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None
