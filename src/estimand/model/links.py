"""Links between a parameter and its linear predictor. Their formulas can be traced."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from estimand.families.constraints import Constraint
from estimand.numerics.derivatives import Differentiator
from estimand.numerics.expression import Graph
from estimand.numerics.program import Program
from estimand.numerics.special import log1mexp, log_failure, sigmoid, softplus
from estimand.numerics.types import Value

# A row that a predictor has made certain stays certain beyond this, where the derivatives of exp would overflow.
FAR = 200.0


@dataclass(frozen=True, eq=False)
class Link:
    name: str
    forward: Callable[[Value], Value]
    inverse: Callable[[Value], Value]
    # log p and log(1 - p) straight from the predictor, since p itself rounds to 1.
    tails: Callable[[Value], tuple[Value, Value]] | None = None
    # Where the predictor is a power of the parameter, and so has units. Below 0, the parameter has a pole.
    power: float = 0.0
    # Whether every predictor gives a probability.
    for_probabilities: bool = False

    @functools.cached_property
    def takes_any_sign(self) -> bool:
        """Whether a negative predictor gives a value too."""
        with np.errstate(invalid="ignore"):
            return not np.isnan(self.inverse(np.float64(-1.0)))

    def log_tails(self, eta: Value) -> tuple[Value, Value]:
        if self.tails is not None:
            return self.tails(eta)
        p = self.inverse(eta)
        return np.log(p), np.log1p(-p)

    def slope(self, eta: Value) -> Value:
        """Of the inverse."""
        return _slope(self).bind()([eta])[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return link_named, (self.name,)


@functools.cache
def _slope(link: Link) -> Program:
    eta = Graph().input(free=True, rows=True)
    return Program([], [eta], [Differentiator(eta)(link.inverse(eta))])


def _cloglog_tails(eta: Value) -> tuple[Value, Value]:
    eta = np.minimum(eta, FAR)
    return log_failure(eta), -np.exp(eta)


def _cauchit_tails(eta: Value) -> tuple[Value, Value]:
    return np.log(_cauchy_cdf(eta)), np.log(_cauchy_cdf(-eta))


def _cauchy_cdf(eta: Value) -> Value:
    return np.arctan2(1.0, -eta) / np.pi


_of_probability = functools.partial(Link, for_probabilities=True)
_LINKS = {
    link.name: link
    for link in (
        Link("identity", lambda mean: mean, lambda eta: eta, power=1),
        Link("log", np.log, np.exp, lambda eta: (eta, log1mexp(eta))),
        Link("-log", lambda mean: -np.log(mean), lambda eta: np.exp(-eta)),
        Link("inverse", lambda mean: 1 / mean, lambda eta: 1 / eta, power=-1),
        Link("1/mu^2", lambda mean: 1 / (mean * mean), lambda eta: 1 / np.sqrt(eta), power=-2),
        _of_probability("logit", lambda p: np.log(p / (1 - p)), sigmoid, lambda eta: (-softplus(-eta), -softplus(eta))),
        _of_probability(
            "probit", special.ndtri, special.ndtr, lambda eta: (special.log_ndtr(eta), special.log_ndtr(-eta))
        ),
        _of_probability(
            "cloglog", lambda p: np.log(-np.log1p(-p)), lambda eta: -np.expm1(-np.exp(eta)), _cloglog_tails
        ),
        _of_probability("cauchit", lambda p: np.tan(np.pi * (p - 0.5)), _cauchy_cdf, _cauchit_tails),
    )
}
IDENTITY, LOG, LOGIT = _LINKS["identity"], _LINKS["log"], _LINKS["logit"]
# The link that gives the same predictor from a parameter's reciprocal.
OF_RECIPROCAL = {"log": "-log", "-log": "log", "identity": "inverse", "inverse": "identity"}


@functools.cache
def natural_link(allowed: Constraint) -> Link:
    """The one that takes a parameter's range to the whole line."""
    usual = {(-np.inf, np.inf): IDENTITY, (0, np.inf): LOG, (0, 1): LOGIT}
    plain = Constraint(allowed.low, allowed.high)
    name = f"{'logit' if np.isfinite(plain.high - plain.low) else 'log'} on ({plain.low:g}, {plain.high:g})"
    return usual.get((plain.low, plain.high)) or Link(name, plain.to_real, plain.from_real)


def link_named(name: str) -> Link:
    if (name := str(name).replace("²", "^2")) not in _LINKS:
        raise ValueError(f"link must be one of {', '.join(_LINKS)}, not {name!r}")
    return _LINKS[name]
