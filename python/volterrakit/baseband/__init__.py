"""Memory polynomials, as a model and a solver for the linear trainer."""
