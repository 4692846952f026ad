"""Identify nonlinear dynamic systems from input-output recordings."""
