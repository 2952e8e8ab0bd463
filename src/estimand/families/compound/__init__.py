"""The total of a random number of claims."""
