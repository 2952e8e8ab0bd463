"""The tables of fits, rankings and posteriors, with a row for each group."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from estimand.engine.stacked_solve import Solutions
from estimand.errors import EstimationError
from estimand.families.base import Distribution
from estimand.families.limit import Limit
from estimand.model.holes import is_parametric
from estimand.numerics.types import Array
from estimand.results.univariate import FamilyFit, by_row
from estimand.tasks.groups.result import Groups


def common_params(result: Any) -> dict[str, Any]:
    """All but those that were given row by row, as a Binomial's trials may be."""
    held = by_row(result.model) if is_parametric(result.model) else {}
    return {name: value for name, value in result.params.items() if name not in held}


class GroupTable(dict[str, Array]):
    """Filled in any order. What is never filled is NaN, or None in a column of objects.

    `left` marks the groups that have not been filled in together, and so await their own results.
    """

    groups_class: ClassVar[type[Groups[Any]]] = Groups

    def __init__(self, title: str, model: Any, n: Any) -> None:
        self.title, self.model, self.length, self.left = title, model, len(n), np.ones(len(n), bool)
        self["n"] = np.array(n, float)

    def put(self, name: str, which: Array | int, value: Any) -> None:
        numeric = isinstance(value, float | int) or (np.ndim(which) > 0 and isinstance(value, np.ndarray))
        if name not in self:
            self[name] = np.full(self.length, np.nan) if numeric else np.full(self.length, None)
        elif not numeric:
            self[name] = self[name].astype(object, copy=False)
        self[name][which] = value

    def repeat(self, which: Array, sources: Array) -> None:
        for column in self.values():
            column[which] = column[sources]

    def finished(self) -> dict[str, Array]:
        return dict(self)


class FitTable(GroupTable):
    """The estimates of one model, with a row for each group."""

    def __init__(self, model: Distribution, n: Any) -> None:
        super().__init__(f"{type(model).__name__.removeprefix('Joint')}, fitted to", model, n)
        holes = model.holes if is_parametric(model) else ()
        self["n_missing"] = np.zeros(len(n), int)
        for name in (hole + suffix for hole in holes for suffix in ("", "_stderr")):
            self[name] = np.full(len(n), np.nan)
        self._scores = np.full((2, len(n)), np.nan)

    def _put_estimates(
        self, which: Any, params: Mapping[str, Any], stderr: Mapping[str, Any], limit: Limit | None
    ) -> None:
        """At a limit, the parameters that keep their meaning keep their columns."""
        holes = self.model.holes
        own = {new: old for old, new in limit.carries.items() if old in holes} if limit else {}
        for name, value in params.items():
            self.put(own.get(name, name), which, value)
            if name in stderr:
                self.put(f"{own.get(name, name)}_stderr", which, stderr[name])

    def put_solutions(self, solved: Solutions) -> None:
        errors = dict(zip(solved.params, np.sqrt(np.diagonal(solved.cov, 0, 1, 2)).T, strict=True))
        self._put_estimates(solved.which, solved.params, errors, solved.limit)
        self._scores[0, solved.which], self._scores[1, solved.which] = solved.loglik, len(self.model.holes)
        self.left[solved.which] = False
        if solved.limit:
            self.put("limit", solved.which, type(solved.model).__name__)

    def put_result(self, index: int, found: Any) -> None:
        self["n"][index], self["n_missing"][index] = found.n, found.n_missing
        try:
            stderr = getattr(found, "stderr", {})
        except EstimationError:  # they overflow, but the estimates stand, as they would alone
            stderr = {}
        self._scores[:, index] = getattr(found, "loglik", np.nan), getattr(found, "n_params", np.nan)
        limit = found.solution.family_limit if isinstance(found, FamilyFit) else None
        params = found.params
        wanted = [name for name in params if name in stderr or name in ("levels", "bandwidth")] or list(params)
        if not stderr and is_parametric(self.model):
            wanted = [name for name in wanted if name in self.model.holes]
        self._put_estimates(index, {name: params[name] for name in wanted}, stderr, limit)
        for name, value in getattr(found, "pair_correlations", {}).items():
            self.put(name, index, value)
        if found.at_limit:
            self.put("limit", index, type(found.dist).__name__)

    def repeat(self, which: Array, sources: Array) -> None:
        super().repeat(which, sources)
        self._scores[:, which] = self._scores[:, sources]

    def finished(self) -> dict[str, Array]:
        loglik, n_params = self._scores
        with np.errstate(all="ignore"):
            aic, bic = 2 * (n_params - loglik), n_params * np.log(self["n"]) - 2 * loglik
        scores = {"loglik": loglik, "aic": aic, "bic": bic}
        limits = {"limit": self.pop("limit", np.full(self.length, None))}
        return self | scores | (limits if getattr(self.model, "limits", ()) or limits["limit"].any() else {})


class RankingTable(GroupTable):
    """The best model of each group, and by how much it beat the next."""

    def __init__(self, criterion: str, n: Any) -> None:
        super().__init__("The best model of", None, n)
        self._criterion = criterion
        for name in ("model", "params", criterion, "runner_up", "difference"):
            self[name] = np.full(len(n), np.nan if name in (criterion, "difference") else None)

    def put_leaders(self, index: int, leaders: list[tuple[str, float, dict[str, Any]]]) -> None:
        self["model"][index], self[self._criterion][index], self["params"][index] = leaders[0]
        self.left[index] = False
        for name, score, _ in leaders[1:2]:
            self["runner_up"][index], self["difference"][index] = name, score - leaders[0][1]

    def put_result(self, index: int, ranking: Any) -> None:
        self["n"][index] = ranking.best.n
        params = map(common_params, ranking.fits[:2])
        self.put_leaders(index, list(zip(ranking.names, ranking.scores, params, strict=False)))


class PosteriorTable(GroupTable):
    """Each parameter's posterior mean and sd, and its central 95% interval."""

    def __init__(self, model: Distribution, n: Any) -> None:
        super().__init__(f"The posterior of {type(model).__name__} in", model, n)

    def put_marginals(self, which: Any, marginals: Mapping[str, Any]) -> None:
        for name, marginal in marginals.items():
            self.put(name, which, marginal.mean)
            if hasattr(marginal, "quantile"):
                self.put(f"{name}_sd", which, marginal.sd)
                self.put(f"{name}_low", which, marginal.quantile(0.025))
                self.put(f"{name}_high", which, marginal.quantile(0.975))
        self.left[which] = False

    def put_result(self, index: int, posterior: Any) -> None:
        self["n"][index] = posterior.n
        self.put_marginals(index, posterior.params)
