"""Shapes from L-moment ratios, where only the way from the shape to the ratio has a formula.

The L-CV is the second L-moment over the first, and the L-skewness is the third over the second. Each table is made on
first use, and is good to about nine digits.
"""

from functools import cache

import numpy as np
from scipy import special

from estimand.numerics.cubic_table import CubicTable
from estimand.numerics.types import Array


@cache
def gev_table() -> CubicTable:
    """From the L-skewness: the shape, and in units of the second L-moment, the scale and the mean's gap above loc."""
    shape = np.linspace(-16, 0.9999, 3000)
    rise, reciprocal = np.expm1(shape * np.log(2)), special.rgamma(1 - shape)
    lskewness = 2 * np.expm1(shape * np.log(3)) / rise - 3
    return CubicTable(lskewness, shape, shape * reciprocal / rise, (1 - reciprocal) / rise)


def _gamma_sd_ratio(shape: Array) -> Array:
    """A Gamma's standard deviation over its second L-moment."""
    return np.sqrt(np.pi * shape) / special.poch(shape, 0.5)


@cache
def pearson_table() -> CubicTable:
    """From the L-skewness of a Gamma or its mirror image: the skewness, and the sd over the second L-moment."""
    skew = np.sinh(np.linspace(-6, 6, 2000))
    shape = 4 / skew**2
    return CubicTable(np.sign(skew) * (6 * special.betainc(shape, 2 * shape, 1 / 3) - 3), skew, _gamma_sd_ratio(shape))


@cache
def gamma_table() -> CubicTable:
    """From the L-CV: the sd over the second L-moment."""
    variation = np.sinh(np.linspace(1e-20, 6, 1500))
    ratio = _gamma_sd_ratio(variation**-2)
    return CubicTable(variation / ratio, ratio)


@cache
def lognormal_table() -> CubicTable:
    """From the L-skewness: the L-CV."""
    sdlog = np.linspace(1e-4, 6, 1000)
    lcv = special.erf(sdlog / 2)
    return CubicTable((1 - 12 * special.owens_t(sdlog / np.sqrt(2), 3**-0.5)) / lcv, lcv)
