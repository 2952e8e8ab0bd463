"""Fits of a model for each column of a table: alone, or joined by a copula."""
