"""`fit(..., by=)`: stack the groups that can be solved together, and fit the others one by one."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.family import Family, Limit
from estimand.inference.fit import _fitter, fit
from estimand.inference.groups.parts import Parts
from estimand.inference.groups.result import Columns, Groups
from estimand.inference.groups.together import Solved
from estimand.numerics.types import Array
from estimand.progress import progress


def one_by_one(
    which: Iterable[int], result_of: Callable[[int], Any], record: Callable[[int, Any], None]
) -> dict[int, Exception]:
    """Record each group's result, and return the errors of those that have none."""
    errors: dict[int, Exception] = {}
    which = list(which)
    with progress(len(which), "fitting groups") as advance:
        for index in which:
            try:
                record(index, result_of(index))
            except (DataError, EstimationError) as error:
                errors[index] = error.with_traceback(None)
            advance(1)
    return errors


def in_group(function: Callable[..., Any], model: Distribution, parts: Parts, index: int) -> Any:
    """`function(model, data, **options)` on one group's rows."""
    data, options = parts.arguments(index)
    try:
        return function(parts.model(model, index), data, **options)
    except DataError as error:
        raise parts.grouping.renumbered(error, index) from None


class FitTable(Columns):
    """The estimates of one model, with a row for each group."""

    def __init__(self, model: Distribution, length: int) -> None:
        super().__init__(length)
        self._model = model
        holes = model._holes if isinstance(model, Family) else ()
        for name in ("n", "n_missing", *(hole + suffix for hole in holes for suffix in ("", "_stderr"))):
            self[name] = np.full(length, np.nan)
        self._scores = np.full((2, length), np.nan)

    def _put_estimates(
        self, which: Any, params: Mapping[str, Any], stderr: Mapping[str, Any], limit: Limit | None
    ) -> None:
        """At a limit, the parameters that keep their meaning keep their columns."""
        holes = self._model._holes
        own = {new: old for old, new in limit.carries.items() if old in holes} if limit else {}
        for name, value in params.items():
            self.put(own.get(name, name), which, value)
            if name in stderr:
                self.put(f"{own.get(name, name)}_stderr", which, stderr[name])

    def put_solved(self, solved: Solved) -> None:
        errors = dict(zip(solved.params, np.sqrt(np.diagonal(solved.cov, 0, 1, 2)).T, strict=True))
        self._put_estimates(solved.which, solved.params, errors, solved.limit)
        self._scores[0, solved.which], self._scores[1, solved.which] = solved.loglik, len(self._model._holes)
        self._put_limit(solved.which, solved.model if solved.limit else None)

    def _put_limit(self, which: Any, limit: Distribution | None) -> None:
        if limit is not None:
            self.put("limit", which, type(limit).__name__)

    def put_fit(self, index: int, found: Any) -> None:
        self["n"][index], self["n_missing"][index] = found.n, found.n_missing
        self._scores[:, index] = getattr(found, "loglik", np.nan), getattr(found, "n_params", np.nan)
        stderr = getattr(found, "stderr", {})
        limit = getattr(getattr(found, "_solution", None), "limit", None) if found.at_limit else None
        params = found.params
        wanted = [name for name in params if name in stderr or name in ("levels", "bandwidth")] or list(params)
        self._put_estimates(
            index, {name: params[name] for name in wanted if stderr or self._unheld(name)}, stderr, limit
        )
        self._put_limit(index, found.dist if found.at_limit else None)

    def _unheld(self, name: str) -> bool:
        return not isinstance(self._model, Family) or name in self._model._holes

    def finished(self) -> dict[str, Array]:
        loglik, n_params = self._scores
        with np.errstate(all="ignore"):
            scores = {
                "loglik": loglik,
                "aic": 2 * (n_params - loglik),
                "bic": n_params * np.log(self["n"]) - 2 * loglik,
            }
        limits = {"limit": self.pop("limit", np.full(self.length, None))}
        return self | scores | (limits if getattr(self._model, "limits", ()) or limits["limit"].any() else {})


def check_options(model: Distribution, options: Mapping[str, Any]) -> None:
    accepted = _fitter(type(model))[1]  # type: ignore[arg-type]
    if unknown := [name for name in options if name not in accepted]:
        raise TypeError(f"fitting {type(model).__name__} takes {', '.join(accepted)}, but not {', '.join(unknown)}")


def fit_groups(
    model: Distribution, data: Any, by: Any, pool: bool | str | Iterable[str] = False, **options: Any
) -> Groups:
    """A fit for each group. `pool` names parameters to draw towards those of the other groups, or is True for all."""
    check_options(model, options)
    parts = Parts(data, by, options)
    grouping = parts.grouping
    stackable = isinstance(model, Family) and options.get("method", "mle") == "mle"
    if pool is not False:
        from estimand.inference.groups.pooling import pooled

        if not stackable:
            raise ValueError("pooling is for univariate families, fitted by the default method")
        model, note = pooled(model, parts, pool)  # type: ignore[arg-type]
    table, left = FitTable(model, len(grouping)), np.ones(len(grouping), bool)
    table["n"][:] = grouping.sizes
    if isinstance(model, Family):
        model._require_settings()
        stacks = parts.stacks(model)
        table["n"][:], table["n_missing"][:] = stacks.n, stacks.n_missing
        for solved in stacks.solve(model, left & stackable, stacks.resolution):
            table.put_solved(solved)
            left[solved.which] = False
    result_of = partial(in_group, fit, model, parts)
    errors = one_by_one(np.flatnonzero(left).tolist(), result_of, table.put_fit)
    title = f"{type(model).__name__}, fitted to"
    groups = Groups(title, grouping.keys, grouping.columns, table.finished(), errors, result_of, grouping.n_missing)
    groups.model, groups.notes = model, [] if pool is False else [note]
    return groups
