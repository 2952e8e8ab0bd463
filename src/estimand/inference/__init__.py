"""Estimation: fitting, selection and uncertainty."""
