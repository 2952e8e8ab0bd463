"""The likelihood of a multivariate Normal or t: its rows, EM, and exact derivatives."""
