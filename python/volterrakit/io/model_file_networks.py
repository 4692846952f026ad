"""The fields of a saved network."""

from typing import Any

from volterrakit.arguments import choice, number
from volterrakit.io.model_file_archive import Fields, array_field
from volterrakit.io.model_file_signals import read_errors, read_setting, write_signals
from volterrakit.model.fitted import Fitted
from volterrakit.networks.distribution import LEVELS
from volterrakit.networks.estimator import Network, NetworkOutput
from volterrakit.networks.perceptron import ACTIVATIONS, PerceptronOutput
from volterrakit.networks.readouts import Perceptron, Separable


def write_separable(network: Network) -> Fields:
    def write_output(output: Any) -> Fields:
        return _write_units(output) | {"polynomials": output.readout.polynomials}

    return write_signals(network._state, write_output)


def read_separable(fields: Fields) -> Fitted:
    setting = read_setting(fields)

    def read_output(own: Fields) -> NetworkOutput:
        layer, record = _read_units(own, setting.front.width)
        polynomials = array_field(own, "polynomials", len(layer[0]), None)
        return NetworkOutput(Separable(*layer, polynomials), **record)

    return Fitted(setting, tuple(map(read_output, fields["outputs"])))


def write_perceptron(network: Network) -> Fields:
    def write_output(output: PerceptronOutput) -> Fields:
        return _write_units(output) | {
            "activation": output.activation,
            "output_activation": output.output_activation,
            "gains": output.readout.gains,
            "constant": output.readout.constant,
            "means": output.readout.means,
            "covariance": output.readout.covariance,
        }

    return write_signals(network._state, write_output)


def read_perceptron(fields: Fields) -> Fitted:
    setting = read_setting(fields)

    def read_output(own: Fields) -> PerceptronOutput:
        layer, record = _read_units(own, setting.front.width)
        hidden = choice("activation", own["activation"], ACTIVATIONS)
        outer = choice("output_activation", own["output_activation"], ["linear", *ACTIVATIONS])
        if own["quantiles"] is None:
            raise ValueError("a perceptron needs its quantiles")
        n_units = len(layer[0])
        readout = Perceptron(
            *layer,
            sigmoid=ACTIVATIONS[hidden].sigmoid,
            gains=array_field(own, "gains", n_units),
            constant=number("constant", own["constant"]),
            output_sigmoid=None if outer == "linear" else ACTIVATIONS[outer].sigmoid,
            means=array_field(own, "means", n_units),
            covariance=array_field(own, "covariance", n_units, n_units),
        )
        return PerceptronOutput(readout, **record, activation=hidden, output_activation=outer)

    return Fitted(setting, tuple(map(read_output, fields["outputs"])))


def _write_units(output: NetworkOutput) -> Fields:
    return {
        "weights": output.readout.weights,
        "biases": output.readout.biases,
        "quantiles": output.readout.quantiles,
        "stretches": output.stretches,
        "importances": output.importances,
        "loss_curve": output.loss_curve,
        "converged": output.converged,
    }


def _read_units(fields: Fields, width: int) -> tuple[tuple[Any, Any, Any], Fields]:
    """The leading fields of a `Layer`, and those of a `NetworkOutput` after its readout."""
    weights = array_field(fields, "weights", None, width)
    n_units, is_trained = len(weights), fields["quantiles"] is not None
    quantiles = array_field(fields, "quantiles", n_units, len(LEVELS)) if is_trained else None
    nmse, shares = read_errors(fields)
    record = {
        "nmse": nmse,
        "shares": shares,
        "stretches": array_field(fields, "stretches", n_units),
        "importances": array_field(fields, "importances", n_units if is_trained else 0),
        "loss_curve": array_field(fields, "loss_curve", None, finite=False),
        "converged": choice("converged", fields["converged"], [True, False]),
    }
    return (weights, array_field(fields, "biases", n_units), quantiles), record
