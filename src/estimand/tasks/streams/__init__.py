"""Estimates from rows that are seen once and forgotten."""
