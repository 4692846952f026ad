"""What one fit can be told by the fits before it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Guidance:
    # A network of the same kind, basis and delays, to go on from in place of a search.
    start: Any = None
    # The NMSE that another model has reached. A search that stays far above it ends early.
    rival: float = np.inf
    # The share of its usual work that a search may take.
    effort: float = 1.0


UNGUIDED = Guidance()
