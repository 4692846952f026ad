"""The limits that several parts share. docs/conventions.md lists those that users can meet."""

MAX_ORDER = 32
MAX_LAGS = 10_000_000
MAX_OUTPUTS = 10_000
# In one kernel, or in one basis's functions over all their lags.
MAX_ENTRIES = 100_000_000
# The terms of a model, and those of a model whose Gram matrix is formed whole.
MAX_TERMS = 10_000_000
MAX_DENSE_TERMS = 12_000
