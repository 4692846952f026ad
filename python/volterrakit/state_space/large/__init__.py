"""Networks with tens of states and units, which are trained by stochastic gradients."""
