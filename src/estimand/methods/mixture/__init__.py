"""Mixtures, fitted by EM and finished by direct maximisation."""
