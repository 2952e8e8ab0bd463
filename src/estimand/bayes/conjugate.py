"""An exact posterior is its prior and a mergeable summary of the data, so updating is merging."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from estimand.bayes.approximate import Approximate
from estimand.bayes.draws import even_points
from estimand.bayes.errors import improper
from estimand.bayes.reading import only_weights, read_batch
from estimand.bayes.result import Posterior
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.engine.checks import check_support
from estimand.engine.likelihood import Problem
from estimand.families.family import Family
from estimand.numerics.types import Array, Value

T = TypeVar("T")


class Conjugate(Posterior):
    """`joint` is the posterior in the prior's own family. `statistics`, the summary, is None before any data."""

    exact = True
    method = "exact"
    joint: Any

    def __init__(self, model: Any, prior: Any, summary: Any = None, n_missing: int = 0) -> None:
        self.model, self.prior, self.statistics, self.n_missing, self.notes = model, prior, summary, n_missing, []
        self.n = 0.0 if summary is None else float(summary.n)

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        """Whether this class is the posterior of `model`, given `prior=`."""
        raise NotImplementedError

    def solve(self) -> None:
        """Set `joint` and `params`, or raise if the posterior is improper."""
        raise NotImplementedError

    def _read(self, data: Any, weights: Any) -> tuple[Any, Any, int]:
        """The model with any labels that the data gave it, the batch's summary, and its missing rows."""
        raise NotImplementedError

    def _merge(self, a: Any, b: Any) -> Any:
        return a.merge(b)

    def _log_ratio(self) -> Value:
        """log(likelihood x prior / posterior), which is the same at every value of the parameters."""
        raise NotImplementedError

    @cached_property
    def log_normaliser(self) -> float:  # type: ignore[override]
        with np.errstate(all="ignore"):
            return 0.0 if self.statistics is None else float(self._log_ratio())

    @property
    def _stated(self) -> Any:
        """The prior, from wherever it was given."""
        return self.prior or next(iter(self.model.priors.values()))

    def with_summary(self, model: Any, summary: Any, missing: int) -> "Conjugate":
        if summary is None or self.statistics is None:
            summary = summary or self.statistics
        else:
            summary = self._merge(self.statistics, summary)
        found = type(self)(model, self.prior, summary, self.n_missing + missing)
        if summary is None and not found.has_evidence:
            raise improper("there are no observations")
        found.solve()
        return found

    def _absorb(self, data: Any, options: dict[str, Any]) -> Posterior:
        return self.with_summary(*self._read(data, only_weights(self.model, options)))

    def _skip(self, missing: int) -> Posterior:
        return self.with_summary(self.model, None, missing)

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        return {name: marginal.sample(length, rng) for name, marginal in self.params.items()}


class UnivariateConjugate(Conjugate):
    """Of a univariate family, which stays exact for as long as the data has sufficient statistics."""

    def _summarise(self, model: Any, sample: Sample) -> Any:
        """The batch's summary, or None if it has none."""
        raise NotImplementedError

    def _shortened(self, sample: Sample) -> Sample:
        """A sample with the same summary, where one is quicker to read."""
        return sample

    def _loglik(self, member: Any) -> Value:
        """Of the data so far. The parameters of `member` may be arrays."""
        raise NotImplementedError

    def _absorb(self, data: Any, options: dict[str, Any]) -> Posterior:
        model, sample = read_batch(self.model, data, options)
        usable = sample.source.window is None and sample.resolution is None
        if usable and (summary := self._summarise(model, sample := self._shortened(sample))) is not None:
            return self.with_summary(self.model, summary, sample.extent.missing)
        return Approximate.after(self, model, sample)

    def _spread(self, length: int) -> dict[str, Array]:
        return {name: marginal.quantile(even_points(length, 1)[0]) for name, marginal in self.params.items()}


def checked_fold(model: Family, sample: Sample, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
    """One pass, which also learns all that is needed to check the rows against the family's support."""

    def block(rows: Rows) -> tuple[T, bool]:
        return summarise(rows), must_check and not np.array_equal(np.rint(rows.x), rows.x)

    must_check = model.support.whole and sample.source.x.dtype.kind == "f"
    summary, fractional = sample.fold(block, lambda a, b: (merge(a[0], b[0]), a[1] or b[1]))
    if must_check:
        sample.remember("whole", lambda: not fractional)
    check_support(Problem(model, sample, summarised=False))
    return summary
