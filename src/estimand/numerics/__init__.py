"""Derivatives, Newton's method, special functions and quadrature."""
