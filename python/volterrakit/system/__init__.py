"""A fitted model as a chain of stages: running it, its kernels, and its fields in a file."""
