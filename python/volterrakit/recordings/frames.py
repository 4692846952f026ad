"""pandas tables, as Parquet files and MATLAB's tables arrive."""

from typing import Any

import numpy as np

from volterrakit.recordings.contents import Contents, Heading


def read_frame(frame: Any) -> Contents:
    import pandas as pd

    contents = Contents()
    columns = list(frame.items())
    is_timed = frame.index.dtype.kind in "mM"
    if (is_timed or frame.index.name) and frame.index.name not in frame.columns:
        columns.insert(0, (frame.index.name or "time", frame.index.to_series()))
    for label, column in columns:
        name = str(label)
        kind = column.dtype.kind
        if kind in "biufc":
            values = column.to_numpy(complex if kind == "c" else float, copy=True, na_value=np.nan)
            contents.add_channel(name, values, Heading(name))
        elif kind in "mM":
            contents.add_text(name, column.array, Heading(name))
        elif pd.api.types.infer_dtype(column) == "string":
            contents.add_text(name, "\n".join(column.fillna("")), Heading(name))
        else:
            contents.skipped[name] = "does not hold numbers"
    return contents
