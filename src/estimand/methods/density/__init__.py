"""Fits of densities without a family."""
