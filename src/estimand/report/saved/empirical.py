"""The data's own distribution. The file holds its rows, counted and in order, and the estimate is made again."""

from typing import Any

from estimand.data.empirical import tallied
from estimand.data.rows import Rows
from estimand.data.weights import is_sampled
from estimand.methods.empirical.result import EmpiricalFit
from estimand.report.saved.kinds import Fields, Supplied

_FIELDS = Fields("model resolution n n_missing")
_ROWS = Fields("upper weights window", lower="x")


def state(fit: EmpiricalFit, whole: bool) -> dict[str, Any]:
    # Sampling weights cannot be added up, since each row is one observation.
    rows = fit.rows if is_sampled(fit.weighting) else tallied(fit.rows)
    return _FIELDS.of(fit) | {"rows": _ROWS.of(rows), "weights": fit.weighting}


def restore(state: dict[str, Any], supplied: Supplied) -> EmpiricalFit:
    settings = {name: state[name] for name in _FIELDS}
    return EmpiricalFit(rows=_ROWS.constructed(Rows, state["rows"]), weighting=state["weights"], **settings)


def with_rows(saved: EmpiricalFit, data: Any, columns: dict[str, Any]) -> EmpiricalFit:
    """It uses nothing that the file lacks."""
    return saved
