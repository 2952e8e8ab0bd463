"""Groups: their table, and each one's own result."""

from typing import Any

import numpy as np

from estimand.data.arguments import rows_of
from estimand.data.censored import Censored
from estimand.data.columns import as_column
from estimand.data.frames import Frame, is_frame
from estimand.data.grouping import Grouping
from estimand.data.keyed import key_names
from estimand.data.weights import values_of
from estimand.errors import DataError
from estimand.families.empirical import Empirical
from estimand.methods.regression.result import Regression
from estimand.progress import progress
from estimand.report.saved import kinds
from estimand.report.saved.kinds import Fields, Supplied
from estimand.report.saved.values import Encoded, encode
from estimand.tasks.groups.each import EachColumn
from estimand.tasks.groups.empirical import EmpiricalGroups
from estimand.tasks.groups.regressions import RegressionGroups
from estimand.tasks.groups.result import Groups

_FIELDS = Fields("title key_columns columns reasons n_missing model notes", keys="all_keys")
# A file has these only if the groups were compared.
_COMPARISONS = ("comparison", "comparisons")


def state(groups: Groups, whole: bool) -> dict[str, Any]:
    results = []
    with progress(len(groups.all_keys), "saving") as advance:
        for found in groups.each():
            results.append(encode(found))
            advance(1)
    of_columns = (
        {"left_out": groups.left_out, "columns": groups.first_columns} if isinstance(groups, EachColumn) else {}
    )
    compared = {name: own for name in _COMPARISONS if (own := getattr(groups, name, None))}
    return _FIELDS.of(groups) | of_columns | compared | {"results": Encoded(results)}


def restore(state: dict[str, Any], supplied: Supplied) -> Groups:
    table = [state[name] for name in ("title", "keys", "key_columns", "columns", "reasons")]
    kind: Any = RegressionGroups if any(isinstance(own, Regression) for own in state["results"]) else Groups
    kind = EmpiricalGroups if isinstance(state["model"], Empirical) else kind
    kind = EachColumn if "left_out" in state else kind
    groups = kind(*table, state["results"].__getitem__, state["n_missing"])
    vars(groups).update({name: state[name] for name in ("model", "notes", "left_out", *_COMPARISONS) if name in state})
    return groups


def _as_arrays(given: Any) -> Any:
    """As arrays, or tuples or dicts of them, to be indexed by row."""
    if is_frame(given):
        frame = Frame(given)
        return {name: as_column(frame.raw(name)) for name in frame.names}
    if isinstance(given, Censored) or np.ndim(given) == 0:
        return given
    return np.asarray(given) if np.ndim(given) > 1 else as_column(given)


def with_rows(saved: Groups, data: Any, columns: dict[str, Any]) -> Groups:
    if isinstance(saved, EachColumn):
        raise TypeError("each of these columns had its own data, so they load only without data=")
    if (by := columns.get("by")) is None:
        raise TypeError("these are groups, so es.load takes by= beside data=")
    if is_frame(data) and (names := key_names(by, data)):
        by = {name: Frame(data).raw(name) for name in names}
    data = _as_arrays(data)
    others = {
        name: tuple(map(_as_arrays, given)) if name == "truncated" else _as_arrays(values_of(given))
        for name, given in columns.items()
        if name != "by"
    }
    length = len(
        data.lower if isinstance(data, Censored) else next(iter(data.values())) if type(data) is dict else data
    )
    grouping, results = Grouping(by, length), {}
    places = {key: place for place, key in enumerate(grouping.keys)}
    for key in saved:
        if key not in places:
            raise DataError(f"this is not the data that was fitted: it has no group {key!r}")
        rows = grouping.rows(places[key])
        try:
            results[key] = kinds.with_rows(saved[key], rows_of(data, rows, length), rows_of(others, rows, length))
        except DataError as error:
            raise DataError(f"group {key!r}: {error}") from None
    return saved.with_results(results, grouping)
