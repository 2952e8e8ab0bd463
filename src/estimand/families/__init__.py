"""Distributions as immutable values."""
