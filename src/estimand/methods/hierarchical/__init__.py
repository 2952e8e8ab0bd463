"""Random effects and smooths: coefficients with a Normal prior, whose variances are estimated."""
