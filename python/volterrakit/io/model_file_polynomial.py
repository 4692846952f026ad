"""The fields of a saved polynomial model."""

from volterrakit.arguments import choice, number
from volterrakit.bases.front import Front
from volterrakit.io.model_file_archive import Fields, array_field
from volterrakit.io.model_file_errors import SavedUncertainty
from volterrakit.io.model_file_signals import (
    optional_number,
    read_errors,
    read_setting,
    write_signals,
)
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.regressor import VolterraRegressor
from volterrakit.polynomial.results import PenaltyCurve, PolynomialFit, PolynomialOutput
from volterrakit.polynomial.solve import MAX_AUTO_TERMS
from volterrakit.work import blas_threads


def write_polynomial(model: VolterraRegressor) -> Fields:
    fitted, work = model._state, model._work()

    def write_output(output: PolynomialOutput) -> Fields:
        readout, errors = output.readout, None
        if output.uncertainty is not None:
            errors = SavedUncertainty.of(output.uncertainty, fitted.setting, readout.layout, work)
        return {
            "orders": readout.layout.degrees,
            "coefficients": readout.coefs,
            "has_constant": readout.has_constant,
            "effective_parameters": output.dof,
            "penalty": output.penalty,
            "strength": output.strength,
            "penalty_curve": None if output.curve is None else output.curve._asdict(),
            "standard_errors": None if errors is None else errors.write(),
        }

    with blas_threads(1):
        return {"order": len(fitted.layout.sizes), **write_signals(fitted, write_output)}


def read_polynomial(fields: Fields) -> PolynomialFit:
    setting = read_setting(fields)
    layout = Layout.of(setting.front.bases, fields["order"])
    outputs = tuple(_read_output(each, setting.front, layout) for each in fields["outputs"])
    return PolynomialFit(setting, outputs, layout)


def _read_output(fields: Fields, front: Front, asked: Layout) -> PolynomialOutput:
    layout = asked.keep(fields["orders"])
    coefs = array_field(fields, "coefficients", 1 + layout.n_terms)
    # The coefficients bound the size of the orders that were kept, and this bounds the others.
    if asked.n_terms > max(layout.n_terms, MAX_AUTO_TERMS):
        raise ValueError(f"its bases give {asked.n_terms:,} terms, which no fit has")
    if layout.degrees != fields["orders"]:
        raise ValueError(f"its bases do not give the orders {fields['orders']}")
    curve, errors = fields["penalty_curve"], fields["standard_errors"]
    if curve is not None:
        strengths = array_field(curve, "strengths", None, finite=False)
        curve = PenaltyCurve(strengths, array_field(curve, "scores", len(strengths), finite=False))
    has_constant = choice("has_constant", fields["has_constant"], [True, False])
    return PolynomialOutput(
        Polynomial(layout, coefs, has_constant),
        *read_errors(fields),
        penalty=str(fields["penalty"]),
        dof=number("effective_parameters", fields["effective_parameters"]),
        uncertainty=None if errors is None else SavedUncertainty.read(errors, front, layout),
        strength=optional_number(fields, "strength"),
        curve=curve,
    )
