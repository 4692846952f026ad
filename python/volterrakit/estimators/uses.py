"""What can be done with any fitted model, since it needs only the system."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volterrakit.base.arguments import Floats
from volterrakit.system.real import About, system_of


class ResponseMixin:
    """What every fitted model does, those of spikes and adaptive filters included.

    For a model of spikes, the output here is their probability or their expected count. With a
    spike history, only `export_c` applies.
    """

    def linearize(self, about: About = None, dt: float = 1) -> Any:
        """The exact linear model for small changes about a steady input.

        Parameters
        ----------
        about : float, list of float or "mean", optional
            The steady input. By default, the operating point.
        dt : float
            The time between samples.

        Returns
        -------
        scipy.signal.StateSpace
            It has a state for each Laguerre function, past tap and sample of delay.
        """
        return system_of(self).linearize(about, dt)

    def harmonics(
        self, freqs: ArrayLike, amplitude: ArrayLike, n_harmonics: int = 5
    ) -> NDArray[np.complex128]:
        """The steady response to `amplitude * cos(2π f n)`, added to the operating point.

        Parameters
        ----------
        freqs : float or list of float
            In cycles per sample, up to 0.5.
        amplitude : float or list of float
            The peak, for all inputs or for each. They are driven in phase.
        n_harmonics : int
            Up to 256. One above half the sampling rate is given too; `predict` holds its alias.

        Returns
        -------
        complex array of shape (len(freqs), n_harmonics)
            Column k - 1 is the H of `Re(H exp(2πi k f n))`. With a 2-D `y`, outputs come first.
        """
        return system_of(self).harmonics(freqs, amplitude, n_harmonics)

    def thd(self, freqs: ArrayLike, amplitude: ArrayLike) -> Floats:
        """The root sum of squares of `harmonics` 2 to 256, over the first, at each frequency."""
        return system_of(self).thd(freqs, amplitude)

    def export_c(self, path: str | os.PathLike[str], name: str = "model") -> None:
        """Writes one C99 header that gives the numbers of `predict`, a sample at a time.

        It defines `name_state`, `name_reset` and `name_step`. See [control](control.md#in-c).
        """
        system_of(self).export_c(path, name)
