"""Kriging of any family: a Gaussian field on the scale of its link, integrated out by Laplace's method."""
