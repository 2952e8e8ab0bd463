"""Likelihood-ratio tests of nested fits."""
