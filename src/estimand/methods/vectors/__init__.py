"""Fits of distributions of vectors."""
