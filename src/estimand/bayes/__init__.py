"""Posterior distributions, exact and numerical, and the jobs that are built on them."""
