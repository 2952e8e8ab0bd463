"""Probability papers: the pairs of axes on which all the members of a family are straight lines."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from estimand.numerics.types import Array

_NAMES_ON_LOGS = {"Normal": "lognormal", "exponential": "Pareto", "Gumbel": "Fréchet"}


class Paper(NamedTuple):
    """Probabilities are spaced by the quantiles of a standard distribution, and values evenly or by their logs."""

    name: str
    quantile: Callable[[Array], Array]
    cdf: Callable[[Array], Array]
    is_log: bool = False

    def on_logs(self) -> "Paper":
        """The paper of the values whose logarithms have this one."""
        name = _NAMES_ON_LOGS.get(self.name, f"log-{self.name}")
        return self if self.is_log else self._replace(name=name, is_log=True)


NORMAL = Paper("Normal", special.ndtri, special.ndtr)
LOGISTIC = Paper("logistic", special.logit, special.expit)
GUMBEL = Paper("Gumbel", lambda p: -np.log(-np.log(p)), lambda z: np.exp(-np.exp(-z)))
EXPONENTIAL = Paper("exponential", lambda p: -np.log1p(-p), lambda z: -np.expm1(-z))
WEIBULL = Paper("Weibull", lambda p: np.log(-np.log1p(-p)), lambda z: -np.expm1(-np.exp(z)), is_log=True)
UNIFORM = Paper("uniform", np.positive, np.positive)
HALF_NORMAL = Paper("half-Normal", lambda p: np.sqrt(2) * special.erfinv(p), lambda z: special.erf(z / np.sqrt(2)))
CAUCHY = Paper("Cauchy", lambda p: np.tan(np.pi * (p - 0.5)), lambda z: 0.5 + np.arctan(z) / np.pi)
LAPLACE = Paper(
    "Laplace",
    lambda p: np.sign(0.5 - p) * np.log(2 * np.minimum(p, 1 - p)),
    lambda z: 0.5 - np.sign(z) * np.expm1(-np.abs(z)) / 2,
)
