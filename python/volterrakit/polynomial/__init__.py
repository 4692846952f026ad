"""Volterra models that are linear in their coefficients: samples, statistics, solve."""
