"""A process against its specification: the estimates, and the result that they are of."""

from typing import Any

from estimand.report.saved import kinds
from estimand.report.saved.kinds import Fields, Supplied
from estimand.tasks.capability import Capability

_FIELDS = Fields("process limits estimates")


def state(found: Capability, whole: bool) -> dict[str, Any]:
    return _FIELDS.of(found)


def restore(state: dict[str, Any], supplied: Supplied) -> Capability:
    return _FIELDS.constructed(Capability, state)


def with_rows(saved: Capability, data: Any, columns: dict[str, Any]) -> Capability:
    return Capability(kinds.with_rows(saved.process, data, columns), saved.limits, saved.estimates)
