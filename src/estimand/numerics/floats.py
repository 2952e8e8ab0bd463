"""Floating-point warnings."""

import numpy as np

# A decorator. Tails overflow and branches not taken divide by zero, neither of which is news to the caller.
quiet = np.errstate(all="ignore")
