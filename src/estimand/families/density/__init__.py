"""Densities without a family: histograms, kernels and nearest neighbours."""
