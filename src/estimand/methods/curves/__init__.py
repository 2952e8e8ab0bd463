"""Regressions with a nonlinear predictor."""
