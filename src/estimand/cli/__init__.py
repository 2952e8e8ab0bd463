"""The estimand command."""
