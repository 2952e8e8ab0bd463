"""Mixtures of vectors."""
