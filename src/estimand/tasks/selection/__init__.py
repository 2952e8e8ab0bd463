"""Fit candidates, and rank them."""
