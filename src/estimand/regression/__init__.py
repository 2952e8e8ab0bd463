"""Parameters that follow covariates: linear models, curves and kriging."""
