"""The solvers for a regression whose main predictor is a curve."""
