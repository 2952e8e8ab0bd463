"""The limit at which a component's mass has run off past every row, so that its share of them never fails."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np

from estimand.families.bounded import Beta
from estimand.families.cured import Cured
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.families.multivariate.compositions import Dirichlet
from estimand.families.wrapper import ordinary
from estimand.numerics.types import Value

WHY_CURED = "a component runs off past all the censored rows, so a fraction never fails"
# A value that stands for the end of an unbounded range, and the probability that stands for none.
_FAR, _NOTHING = 1e100, 1e-12


def _can_run_off(part: Family, tied: Collection[str], last: float) -> bool:
    """Whether a parameter that is free, and its own, can take all of a component's mass beyond `last`."""
    usual = ordinary(type(part)).spelled(part.spelling) | part.held
    free = [name for name in part.holes if part.given[name] is None and name not in tied]
    for name, side in itertools.product(free, (-1, 1)):
        allowed = part.spelling.constraints[name]
        end = np.clip(side * _FAR, allowed.low + 1 / _FAR, allowed.high)
        if np.all(part.unchecked(usual | {name: end}, part.spelling).cdf(last) < _NOTHING):
            return True
    return False


def _without(model: Mixture, index: int) -> Mixture:
    """The other components, which share one cured fraction in place of this one's weight."""
    rest = model.components[:index] + model.components[index + 1 :]
    weights: Value = None
    cured: Value = None
    tied = (*model.tied, "cured")
    if isinstance(model.weights, np.ndarray):
        cured, tied = model.weights[index], model.tied
        weights = np.delete(model.weights, index) / (1 - cured)
    elif model.weights is not None:
        alpha = np.delete(model.weights.alpha, index)
        cured = Beta(model.weights.alpha[index], 1 + np.sum(alpha - 1))
        weights = Dirichlet(alpha) if len(rest) > 1 else None
    return Mixture([Cured(part, cured) for part in rest], weights, tied=tied if len(rest) > 1 else ())


def cures(model: Mixture, last: float) -> Iterator[Mixture]:
    """The limiting model for each component that can run off, where no row has a finite end beyond `last`."""
    for index, part in enumerate(model.components) if model.k > 1 else ():
        # Cured refuses counts, values that have an end, and a part that has a cure already.
        with suppress(ValueError):
            if _can_run_off(part, model.tied, last):
                yield _without(model, index)
