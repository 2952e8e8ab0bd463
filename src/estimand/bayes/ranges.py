"""A prior stated as a range."""

from typing import Any

import numpy as np
from scipy import special

from estimand.data.censored import Censored
from estimand.data.weights import FrequencyWeights
from estimand.errors import DataError, EstimationError
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.families.normal import Normal
from estimand.methods.fit import as_model, fit_model


def from_range(low: float, high: float, probability: float = 0.95, family: Any = Normal) -> Family:
    """The member of `family` that is between `low` and `high` with this probability, and has equal tails.

    `family` must have two parameters left out: `es.Gamma`, `es.Beta`, `es.LogNormal` or `es.StudentT(df=4)`.
    """
    model, low, high = as_model(family), float(real.coerce(low, "low")), float(real.coerce(high, "high"))
    title = type(model).__name__
    if not low < high:
        raise ValueError(f"a range needs low below high, not {low:g} and {high:g}")
    if not 0 < probability < 1:
        raise ValueError(f"probability must be between 0 and 1, such as 0.95, not {probability!r}")
    if not isinstance(model, Family) or model.support.whole or len(model.holes) != 2 or model.priors:
        raise ValueError(f"a range settles two parameters of a continuous family, so it cannot settle {model!r}")
    if not model.support.low < low < high < model.support.high:
        raise ValueError(f"each end of a range for {title} must be {model.support}, not {low:g} and {high:g}")
    tail = (1 - probability) / 2
    if type(model) is Normal:
        return model.filled(Normal((low + high) / 2, (low - high) / 2 / special.ndtri(tail)).spelled(model.spelling))
    if model.circular:
        arcs = Censored([low, high], [high, low + model.given["period"]])
        model, weights = model.replace(mean=(low + high) / 2), np.array([probability, 2 * tail])
    else:
        arcs, weights = Censored([-np.inf, low, high], [low, high, np.inf]), np.array([tail, probability, tail])
    # The likelihood of these shares is highest where the distribution has exactly these shares.
    try:
        found = fit_model(model, arcs, weights=FrequencyWeights(weights * 1e3 / tail)).dist
        if np.allclose(found.probability(arcs.lower, arcs.upper), weights, rtol=1e-5, atol=0):
            return found
    except (DataError, EstimationError):
        pass
    raise ValueError(f"no {title} is between {low:g} and {high:g} with probability {probability:g} and equal tails")
