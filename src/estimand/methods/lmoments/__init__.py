"""The method of L-moments."""
