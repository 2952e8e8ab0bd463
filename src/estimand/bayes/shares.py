"""A Dirichlet prior on the probabilities of a Categorical or a Multinomial."""

from typing import Any, NamedTuple

import numpy as np

from estimand.bayes.conjugate import Conjugate
from estimand.data.levels import weighted_levels
from estimand.data.reading import read_matrix
from estimand.data.tallies import count_tallies
from estimand.errors import DataError
from estimand.families.categorical import Categorical
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial, Multinomial
from estimand.methods.categorical import align, check_order
from estimand.numerics.special import log_rising_excess
from estimand.numerics.types import Array, Value
from estimand.results.table_fit import rows_left_out


class Counts(NamedTuple):
    """The total of each level or column, and the log of the number of orders in which the rows could arise."""

    n: float
    totals: dict[Any, float]
    log_arrangements: float = 0.0

    def merge(self, other: "Counts") -> "Counts":
        totals = {key: self.totals.get(key, 0) + other.totals.get(key, 0) for key in self.totals | other.totals}
        return Counts(self.n + other.n, totals, self.log_arrangements + other.log_arrangements)


class DirichletPosterior(Conjugate):
    """Levels come from the model, the prior's names or the data, in that order."""

    has_evidence = True

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        return type(model) in (Categorical, Multinomial) and isinstance(prior or model.probs, str | Dirichlet)

    def _read(self, data: Any, weights: Any) -> tuple[Any, Counts, int]:
        model = self.model
        if type(model) is Categorical:
            check_order(model, data)
            totals, missing, *_ = weighted_levels(data, weights)
            return model, Counts(sum(totals.values()), totals), missing
        matrix = read_matrix(data, weights, model.names, len(self.statistics.totals) if self.statistics else model.dim)
        tallies = count_tallies(matrix, model.n)
        missing = 0 if weights is None and tallies.n == len(matrix) else rows_left_out(matrix, np.any)
        counts = Counts(tallies.n, dict(enumerate(tallies.sums.tolist())), tallies.log_arrangements)
        return model.replace(names=matrix.names), counts, missing

    def _find_levels(self, seen: dict[Any, float]) -> Any:
        stated = self.model.probs
        if type(self.model) is Multinomial:
            return range(self.model.dim or len(seen))
        if given := self.model.levels or (stated and stated.names):
            return given
        if stated is not None and len(seen) < stated.dim and seen.keys() <= set(range(stated.dim)):
            self.notes.append(f"The levels are taken to be 0 to {stated.dim - 1}; give others as levels=.")
            return tuple(range(stated.dim))
        try:
            return tuple(sorted(seen))
        except TypeError:
            raise DataError("the levels mix text and numbers; convert them to one type") from None

    def solve(self) -> None:
        model, seen = self.model, self.statistics.totals if self.statistics else {}
        self._levels = levels = self._find_levels(seen)
        if model.probs is None:
            self._alpha = np.full(len(levels), 1.0 if self.prior == "flat" else 0.5)
        elif type(model) is Categorical and model.probs.names and set(model.probs.names) == set(levels):
            self._alpha = align(dict(zip(model.probs.names, model.probs.alpha, strict=True)), levels)
        else:
            self._alpha = model.probs.alpha
        if len(levels) != len(self._alpha) or len(levels) < 2:
            needed = "at least 2" if model.probs is None else len(self._alpha)
            raise DataError(
                f"the prior needs {needed} levels, not {len(levels)}; name all with Categorical(levels=...)"
            )
        self._counts = align(seen, levels)
        self.joint = Dirichlet(self._alpha + self._counts, names=self.labels())
        self.params = {"probs": self.joint}

    def labels(self, name: str | None = None) -> Any:
        return self._levels if type(self.model) is Categorical else self.model.names

    def _member(self, values: Any) -> Any:
        levels = {"levels": self._levels} if type(self.model) is Categorical else {}
        return self.model.unchecked(self.model.given | levels | {"probs": np.array(values["probs"])})

    def _log_ratio(self) -> Value:
        alpha: Array = self._alpha
        rising = log_rising_excess(alpha, self._counts).sum() - log_rising_excess(alpha.sum(), self._counts.sum())
        return self.statistics.log_arrangements + rising + self._counts @ np.log(alpha / alpha.sum())

    def _predictive(self, model: Any) -> Any:
        if type(model) is Categorical:
            return Categorical(self.joint.mean, self._levels)
        return DirichletMultinomial(self.joint.alpha, model.n, model.names)
