"""Gaussian process regression."""

from estimand.methods.kriging import kernels as kernels
