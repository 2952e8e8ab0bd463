"""Gaussian process regression."""

from estimand.regression.kriging import kernels as kernels
