"""The filter banks that a model sees its inputs through."""

from volterrakit.bases.basis import Basis
from volterrakit.bases.finite import FilterBank, Taps
from volterrakit.bases.recursive import Kautz, Laguerre

__all__ = ["Basis", "FilterBank", "Kautz", "Laguerre", "Taps"]
