"""A parameter with a discrete prior. The posterior is a mixture of those with that parameter held at each value."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from estimand.bayes.reading import read_batch
from estimand.bayes.result import Posterior
from estimand.errors import DataError, EstimationError
from estimand.families.categorical import Categorical
from estimand.families.empirical import Empirical
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.methods.fit import fit_model
from estimand.numerics.types import Array
from estimand.progress import progress

# A prior without end is cut where so little of it is left. The posterior may then have this much at the cut.
_PRIOR_TAIL, _MOST_AT_CUT = 1e-15, 1e-6
_MOST_VALUES = 20_000
# A value with less of the posterior changes no average.
_NEGLIGIBLE = 1e-12


def is_discrete(prior: Any) -> bool:
    return isinstance(prior, Categorical) or (isinstance(prior, Family) and (prior.support.whole or prior.is_atomic))


def _atoms(prior: Any, name: str) -> tuple[Array, Array]:
    """Its values, and whether each is where an endless tail was cut."""
    if isinstance(prior, Categorical) or prior.is_atomic:
        values = np.array(prior.levels) if isinstance(prior, Categorical) else prior.atoms()[0]
        if values.dtype.kind not in "iuf":
            raise ValueError(f"the levels of the prior on {name} must be numbers, not {values[0]!r}")
        return np.sort(values).astype(float), np.zeros(len(values), bool)
    ends = np.array(prior.support_ends(), float)
    low, high = ends if np.ptp(ends) < _MOST_VALUES else (prior.quantile(_PRIOR_TAIL), prior.isf(_PRIOR_TAIL))
    if not high - low < _MOST_VALUES:
        raise ValueError(
            f"the prior on {name} has over {_MOST_VALUES:,} values to sum over; bound it, as es.Truncated does"
        )
    values = np.arange(low, high + 1)
    return values, np.isin(values, [low, high]) & ~np.isin(values, ends)


def _can_hold(model: Family, name: str, value: float) -> bool:
    """A value can be out of its own range, or of that which the other parameters leave it."""
    try:
        model.replace(**{name: value})
    except ValueError:
        return False
    return True


class DiscretePosterior(Posterior):
    """For each of the `values` of the parameter `name`, `given` has the posterior of any others, given that value."""

    method = "a sum over its discrete prior"

    def __init__(self, model: Any, prior: Any, name: str, before: Callable[[Any], Posterior]) -> None:
        """`before` gives a model's posterior before any data."""
        stated = model.given[name]
        allowed = model.spelling.constraints.get(name) or model.declared[name].constraint
        values, is_cut = _atoms(stated, name)
        logs = np.where([_can_hold(model, name, value) for value in values], stated.logpdf(values), -np.inf)
        if not (kept := logs > -np.inf).any():
            raise ValueError(f"the prior {stated!r} lies wholly outside the range of {name}, which must be {allowed}")
        self.model, self.prior, self.name, self.n, self.n_missing, self.notes = model, prior, name, 0.0, 0, []
        self.values, self.is_cut, self.log_joint = values[kept], is_cut[kept], special.log_softmax(logs[kept])
        self.given = [before(self._held(value)) if len(model.holes) > 1 else None for value in self.values]
        if not all(own is None or own.has_evidence for own in self.given):
            raise ValueError(f"beside the discrete prior on {name}, the other priors must be proper")

    def _held(self, value: float) -> Family:
        return self.model.replace(**{self.name: value})

    @property
    def has_evidence(self) -> bool:
        return True

    def _after(self, update: Callable[[float, Any], tuple[Any, float, float, int]]) -> "DiscretePosterior":
        """`update` gives a value's posterior, the log probability of the batch, and all the rows and missing rows."""
        found, errors, results = copy.copy(self), [], {}
        with progress(len(self.values), f"values of {self.name}") as advance:
            for index, (value, given) in enumerate(zip(self.values, self.given, strict=True)):
                try:
                    results[index] = update(value, given)
                except DataError as error:  # the data is impossible at this value, or else at all of them
                    errors.append(error)
                advance(1)
        if not results:
            raise errors[-1]
        kept, (given, gains, sizes, missing) = list(results), zip(*results.values(), strict=True)
        found.values, found.is_cut, found.log_joint = self.values[kept], self.is_cut[kept], self.log_joint[kept] + gains
        found.given, found.n, found.n_missing = list(given), sizes[0], missing[0]
        vars(found).pop("predictive", None)
        found.solve()
        return found

    def _absorb(self, data: Any, options: dict[str, Any]) -> Posterior:
        def update(value: float, given: Any) -> tuple[Any, float, float, int]:
            if given is None:
                fit = fit_model(*read_batch(self._held(value), data, options))
                return None, fit.loglik, self.n + fit.n, self.n_missing + fit.n_missing
            after = given._absorb(data, options)
            return after, after.log_normaliser - (given.log_normaliser if given.n else 0.0), after.n, after.n_missing

        return self._after(update)

    def updated(self, data: Any, **options: Any) -> Posterior:
        found: Any = super().updated(data, **options)
        # Only here, since given an unlikely value of one parameter another may well be in its tail.
        if remote := [name for name, share in found._at_cuts.items() if not share < _MOST_AT_CUT]:
            raise EstimationError(f"the data puts {remote[0]} in the remotest tail of its prior; use a wider one")
        return found

    def _skip(self, missing: int) -> Posterior:
        return self._after(lambda _, given: (given and given._skip(missing), 0.0, self.n, self.n_missing + missing))

    def solve(self) -> None:
        self.log_normaliser, weights = float(special.logsumexp(self.log_joint)), special.softmax(self.log_joint)
        self._at_cuts = {self.name: weights[self.is_cut].sum()}
        for name in getattr(self.given[0], "_at_cuts", ()):
            self._at_cuts[name] = weights @ [vars(own)["_at_cuts"][name] for own in self.given]
        self._likely = np.flatnonzero(weights > _NEGLIGIBLE)
        self._weights, first = weights[self._likely] / weights[self._likely].sum(), self.given[0]
        self.exact = all(own is None or own.exact for own in self.given)
        self.diagnostics = {"values": len(self.values)}
        self.params = {self.name: Empirical(self.values[weights > 0], weights[weights > 0])}
        for name in first.params if first else ():
            self.params[name] = self._marginal(name)

    def _marginal(self, name: str) -> Family:
        parts = [own.params[name] for i in self._likely if (own := self.given[i])]
        if not isinstance(parts[0], Empirical):
            return Mixture.of_components(parts, self._weights)
        values, chances = zip(*(part.atoms() for part in parts), strict=True)
        return Empirical(np.concatenate(values), np.concatenate(list(map(np.multiply, chances, self._weights))))

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        counts, order = rng.multinomial(length, self._weights), rng.permutation(length)
        parts = [own._draw(n, rng) for i, n in zip(self._likely, counts, strict=True) if (own := self.given[i])]
        others = {name: np.concatenate([part[name] for part in parts])[order] for name in (parts or [{}])[0]}
        return {self.name: np.repeat(self.values[self._likely], counts)[order]} | others

    def _predictive(self, model: Any) -> Mixture:
        def given_value(value: float, given: Any) -> Family:
            held = model.replace(**{self.name: value})
            return held if given is None else given._predictive(held)

        return Mixture.of_components((given_value(self.values[i], self.given[i]) for i in self._likely), self._weights)
