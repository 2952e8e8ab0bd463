"""`by=`: a regression, a curve or a regression's posterior for each group of rows."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.keyed import split_by
from estimand.errors import DataError, EstimationError
from estimand.methods.regression.result import Regression
from estimand.numerics.types import Array
from estimand.tasks.groups.result import Groups, one_by_one
from estimand.tasks.groups.tables import PosteriorTable

_SCORES = ("loglik", "aic", "bic")


class RegressionGroups(Groups[Regression]):
    """The result of `es.regress` with `by`."""

    def robust(self, kind: str | None = None, *, cluster: str | None = None) -> "RegressionGroups":
        """Each group's fit with sandwich errors, as from `Regression.robust`. `cluster` is a column's name."""
        if not isinstance(cluster, str | None):
            raise TypeError("each group has its own rows, so cluster= must be a column's name")

        if first := next((fit for fit in self.values() if fit.lacks_data), None):
            first.robust()  # which says that it needs the data

        def of_group(index: int) -> Regression:
            if index in self.reasons:
                raise EstimationError(self.reasons[index])
            return self._result_of(index).robust(kind, cluster=cluster)

        found = _groups(self.title, self.all_keys, self.key_columns, of_group, self.n_missing)
        kinds = ", ".join(sorted({fit.robust_kind.split(",")[0] for fit in found.values()}))
        found.notes = [f"The standard errors are robust ({kinds}{f', clustered by {cluster}' if cluster else ''})."]
        return found


def _each(count: int, fit_group: Callable[[int], Any]) -> tuple[dict[int, Any], dict[int, Exception]]:
    results: dict[int, Any] = {}
    errors = one_by_one(range(count), fit_group, results.__setitem__)
    if not results and len(set(map(str, errors.values()))) == 1 and isinstance(errors[0], DataError):
        raise errors[0]  # such as a misspelt column, which is no one group's fault
    return results, errors


def _column(name: str) -> str:
    """A coefficient may have the name of one of the table's own columns."""
    return name + "_estimate" * (name in ("n", "n_missing", "error", *_SCORES))


def _groups(title: str, keys: Any, key_columns: Any, fit_group: Callable[[int], Regression], n_missing: int) -> Any:
    results, errors = _each(len(keys), fit_group)
    table: dict[str, Array] = defaultdict(lambda: np.full(len(keys), np.nan), n=np.full(len(keys), np.nan))
    for index, fit in results.items():
        table["n"][index], table["n_missing"][index] = fit.n, fit.n_missing
        for name, (value, error) in fit.estimates_with_errors().items():
            name = _column(name)
            table[name][index], table[f"{name}_stderr"][index] = value, error
    for name in _SCORES:
        table[name][list(results)] = [getattr(fit, name) for fit in results.values()]
    kind: type[Groups[Any]] = RegressionGroups if any(hasattr(fit, "robust") for fit in results.values()) else Groups
    return kind(title, keys, key_columns, dict(table), errors, results.__getitem__, n_missing)


def fit_groups(title: str, fit: Callable[[Any], Any], given: Arguments, by: Any) -> Any:
    """`fit` takes each group's rows, as `Arguments` or as `Pieces` of them."""
    split = split_by(given, by)
    groups = _groups(f"{title}, fitted to", split.keys, split.columns, partial(split.apply, fit), split.n_missing)
    groups.grouping = split.grouping
    return groups


def posterior_groups(family: Any, posterior_of: Callable[[Any], Any], given: Arguments, by: Any) -> Groups[Any]:
    """The table leaves out the random effects, whose levels differ from group to group."""
    split = split_by(given, by)
    results, errors = _each(len(split.keys), partial(split.apply, posterior_of))
    table = PosteriorTable(family, np.full(len(split.keys), np.nan))
    for index, found in results.items():
        table["n"][index] = found.n
        table.put_marginals(index, {_column(name): own for name, own in found.params.items() if not np.ndim(own.mean)})
    title = f"The posterior of a {type(family).__name__} regression in"
    groups = Groups(title, split.keys, split.columns, table.finished(), errors, results.__getitem__, split.n_missing)
    groups.grouping = split.grouping
    return groups
