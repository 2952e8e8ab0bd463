"""Mixtures of one column."""
