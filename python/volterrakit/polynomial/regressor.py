"""The Volterra model that is linear in its coefficients."""

from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from volterrakit.arguments import Floats, integer
from volterrakit.bases import Basis
from volterrakit.model import kernels
from volterrakit.model.estimator import Model
from volterrakit.model.kernels import About
from volterrakit.model.prediction import check_channels
from volterrakit.model.summary import Row
from volterrakit.model.training import Options, Training
from volterrakit.polynomial import packed
from volterrakit.polynomial.given import fit_of_kernels
from volterrakit.polynomial.kernel_penalty import KernelPenalty
from volterrakit.polynomial.pieces import Pieces, Summed
from volterrakit.polynomial.poles import choose_poles
from volterrakit.polynomial.results import PolynomialFit, PolynomialOutput
from volterrakit.polynomial.solve import Problem
from volterrakit.signals.arrays import Signal, as_signal, check_paired
from volterrakit.signals.samples import Samples
from volterrakit.signals.survey import check_values
from volterrakit.work import Work


class VolterraRegressor(Model):
    """A Volterra model of any order on any basis, fitted by penalized least squares.

    Parameters
    ----------
    order : int
        The highest order of kernel.
    penalty : "auto", None or KernelPenalty
        "auto" learns how smooth and how short the kernels are, and which orders pay, by
        cross-validation. None is plain least squares.
    fit_intercept : bool
        Whether the model has a constant. It is never penalised.
    n_lags, basis, delay, warmup, initial, missing, n_jobs, progress
        As for every `Model`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=500)
    >>> y = x + 0.5 * x * np.roll(x, 1)
    >>> model = VolterraRegressor(order=2, n_lags=2).fit(x, y)
    >>> abs(model.kernel(2)).round(3).tolist()
    [[0.0, 0.25], [0.25, 0.0]]
    """

    _fitted: PolynomialFit | None = None
    # Set while `partial_fit` is in charge, with the settings that its sums depend on.
    _pieces: Pieces | None = None
    _pieces_key: tuple[Any, ...] = ()

    def __init__(
        self,
        order: int = 2,
        *,
        n_lags: int | list[int] | None = None,
        basis: Basis | list[Basis] | None = None,
        penalty: KernelPenalty | str | None = "auto",
        fit_intercept: bool = True,
        delay: int | list[int] = 0,
        warmup: int | str = "auto",
        initial: str = "mean",
        missing: str = "raise",
        n_jobs: int | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.order = order
        self.n_lags = n_lags
        self.basis = basis
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.delay = delay
        self.warmup = warmup
        self.initial = initial
        self.missing = missing
        self.n_jobs = n_jobs
        self.progress = progress

    @classmethod
    def from_kernels(cls, kernels: list[ArrayLike | None], delay: int | list[int] = 0) -> Self:
        """A ready model with one output, which starts from rest.

        Parameters
        ----------
        kernels : list
            `[k0, k1, k2, ...]`, shaped as `kernel` returns them. They may differ in length and
            need not be symmetric. None or 0 leaves an order out.
        delay : int or list of int
            The lag of each kernel's index 0.
        """
        fitted = fit_of_kernels(kernels, delay)
        basis = fitted.setting.front.public_bases()
        model = cls(len(kernels) - 1, basis=basis, penalty=None, delay=delay, initial="zero")
        model._fitted = fitted
        return model

    def fit(self, x: Any, y: Any) -> Self:
        super().fit(x, y)
        self._pieces, self._pieces_key = None, self._settings_key()
        return self

    def _train(self, samples: Samples, options: Options, work: Work) -> PolynomialFit:
        problem = Problem.of(self, options.bases, work)
        training = Training.prepare(samples, options, work, problem.centres_x, problem.has_constant)
        return problem.fit(choose_poles(training, problem.layout))

    def partial_fit(self, x: Any, y: Any, new_record: bool = False) -> Self:
        """Adds a block of any size to the current record, or with `new_record` starts another.

        The model is solved only when a result is asked for. Poles must be explicit. After `fit`,
        the block starts a new record, and the samples of that fit still count.
        """
        inputs, outputs = as_signal("x", x), as_signal("y", y)
        check_paired(inputs, outputs)
        key = self._settings_key()
        if self.__sklearn_is_fitted__() and self._pieces_key not in [(), key]:
            raise ValueError(
                "The model's settings have changed since its samples were summed. Set them back, "
                "or start afresh with sklearn.base.clone(model)."
            )
        pieces = self._pieces or self._start_pieces(inputs, outputs)
        position = 0 if new_record else pieces.position
        try:
            check_channels(inputs, pieces.x.n_channels, pieces.x.channel_names, self)
            if outputs.n_channels != pieces.y.n_channels:
                raise ValueError(
                    f"y has {outputs.n_channels} output(s), not {pieces.y.n_channels}."
                )
        except ValueError as error:
            raise ValueError(f"The block at sample {position} is refused. {error}") from None
        for signal in (inputs, outputs):
            check_values(signal, self._skips_missing, 0 if inputs.is_list else position)
        if pieces.work != (self.n_jobs, self.progress):
            pieces = replace(pieces, work=(self.n_jobs, self.progress))
        for index, record in enumerate(zip(inputs.records, outputs.records, strict=True)):
            pieces = pieces.add(*record, new_record or index > 0)
        self._pieces, self._pieces_key, self._fitted = pieces, key, None
        return self

    def _start_pieces(self, x: Signal, y: Signal) -> Pieces:
        fitted, work = self._fitted, self._work()
        if fitted is None:
            options = Options.of(self, x.n_channels)
            return Pieces.start(Problem.of(self, options.bases, work), options, x, y)
        if fitted.sums is None:
            raise ValueError(
                "partial_fit cannot add to this model: one that is large, loaded or built from "
                "kernels keeps no sums of its samples. Use partial_fit from the first block on."
            )
        setting = fitted.setting
        options = Options.of(self, setting.n_inputs)
        options = replace(options, bases=setting.front.bases, warmup=setting.warmup)
        x = Signal("x", [np.empty((0, setting.n_inputs))], False, setting.input_names)
        y = as_signal("y", np.empty(0 if setting.flat_output else (0, setting.n_outputs)))
        pieces = Pieces.start(Problem.of(self, options.bases, work), options, x, y)
        return replace(pieces, summed=Summed(fitted.sums, setting.front, setting.output_units))

    def _settings_key(self) -> tuple[Any, ...]:
        ignored = ("missing", "n_jobs", "progress")
        return _key([v for k, v in sorted(vars(self).items()) if k[0] != "_" and k not in ignored])

    def kernel_std(self, q: int, n_lags: int | None = None, about: About = None) -> Any:
        """The standard error of each entry of `kernel(q, n_lags, about)`.

        It assumes white noise on the output, and a model that can hold the system. After a
        penalised fit it is the posterior one, which also assumes the prior. With several outputs,
        it is NaN for those that did not keep the order.
        """
        fitted, work = self._state, self._work()

        def has_order(output: PolynomialOutput) -> bool:
            return q == 0 or q in output.readout.layout.degrees

        integer("q", q, 0)
        if not any(map(has_order, fitted.outputs)):
            raise ValueError(
                f"Order {q} has no standard errors: the orders kept are {self.orders_}."
            )

        def errors(output: PolynomialOutput, responses: Floats, offset: Floats) -> Floats:
            if output.uncertainty is None:
                raise ValueError(
                    "This model has no standard errors: it is not a least-squares fit."
                )
            if not has_order(output):
                return np.full((responses.shape[1],) * q, np.nan)
            variances = output.uncertainty.variances(q, responses, offset, work)
            return packed.to_dense(np.sqrt(variances.clip(0)), responses.shape[1], q)

        return kernels.over_lags(fitted, q, n_lags, about, errors, centre=False)

    @property
    def coef_(self) -> Floats:
        """The coefficient of each column of `VolterraFeatures`; with a 2-D `y`, outputs first."""
        return self._raw_coefs()[..., 1:]

    @property
    def intercept_(self) -> Any:
        """The constant that goes with `coef_`."""
        return self._raw_coefs()[..., 0][()]

    @property
    def orders_(self) -> list[int] | list[list[int]]:
        """The orders that the fit kept; with a 2-D `y`, a list for each output."""
        return self._per_output([output.readout.layout.degrees for output in self._state.outputs])

    @property
    def dof_(self) -> Any:
        """The effective number of parameters: the trace of the hat matrix."""
        return np.array(self._per_output([output.dof for output in self._state.outputs]))[()]

    @property
    def strength_(self) -> Any:
        """The strength of a `KernelPenalty`, given or chosen."""
        strengths = [output.strength for output in self._state.outputs]
        if None in strengths:
            raise AttributeError("strength_ is set only by a fit with a KernelPenalty.")
        return np.array(self._per_output(strengths))[()]

    @property
    def penalty_curve_(self) -> Any:
        """The `strengths` that were tried and their `scores`; with a 2-D `y`, a list of these."""
        curves = [output.curve for output in self._state.outputs]
        if any(curve is None for curve in curves):
            raise AttributeError(
                "penalty_curve_ needs a KernelPenalty with strength 'gcv' or 'cv'."
            )
        return self._per_output(curves)

    @property
    def n_features_in_(self) -> int:
        """The number of inputs."""
        return self._pieces.x.n_channels if self._pieces else super().n_features_in_

    @property
    def _state(self) -> PolynomialFit:
        if self._pieces is None:
            return cast(PolynomialFit, super()._state)
        try:
            return self._pieces.fitted
        except ValueError as error:
            # A notebook reads every attribute to show a model, and passes over this error.
            raise NotFittedError(f"The blocks so far cannot be fitted. {error}") from error

    def _raw_coefs(self) -> Floats:
        fitted = self._state
        front, units = fitted.setting.front, fitted.setting.output_units
        change = fitted.layout, 1 / front.scales, front.steady(np.zeros(len(front.bases)))
        coefs = np.array([output.readout.rewritten(*change) for output in fitted.outputs])
        coefs *= units.scale[:, None]
        coefs[:, 0] += units.centre
        return coefs[0] if fitted.setting.flat_output else coefs

    def _describe(self, output: PolynomialOutput) -> list[Row]:
        kept, asked = output.readout.layout.degrees, self._state.layout.degrees
        dropped = [degree for degree in asked if degree not in kept]
        orders = ", ".join(map(str, kept))
        orders += f" (dropped: {', '.join(map(str, dropped))})" if dropped else ""
        rows = [("effective", f"{output.dof:,.1f}"), ("penalty", output.penalty)]
        return [*(rows if self._setting.n_rows else []), ("orders", orders)]

    def __sklearn_is_fitted__(self) -> bool:
        return self._pieces is not None or self._fitted is not None


def _key(value: Any) -> Any:
    """A setting as plain values that can be compared."""
    if isinstance(value, Basis | KernelPenalty):
        return type(value).__name__, _key(list(vars(value).values()))
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    return np.asarray(value).tobytes() if getattr(value, "ndim", 0) else value
