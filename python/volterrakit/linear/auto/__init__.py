"""`penalty="auto"`: a Gaussian prior on the kernels, chosen by blocked cross-validation."""
