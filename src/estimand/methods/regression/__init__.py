"""Holes that follow covariates."""
