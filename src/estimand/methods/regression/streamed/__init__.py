"""Regression on scanned files and Dask partitions."""
