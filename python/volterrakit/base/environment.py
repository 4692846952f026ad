"""What is read from the environment, once, when the package is imported."""

import os

# joblib sets this in its workers to their share of the machine. It is read once, as OpenMP does,
# because starting a Dask cluster later sets it to 1 in the parent process too.
THREAD_LIMIT = os.environ.get("OMP_NUM_THREADS", "")
