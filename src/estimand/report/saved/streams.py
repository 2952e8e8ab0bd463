"""A stream's state, from which it goes on as if it had never stopped."""

import pkgutil
from typing import Any

from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Supplied

_MODULES = {"Online": "online", "RobbinsMonro": "approximation"}


def state(stream: Any, whole: bool) -> dict[str, Any]:
    name = next(base.__name__ for base in type(stream).__mro__ if base.__name__ in _MODULES)
    return {"class": name, "state": stream.state()}


def restore(state: dict[str, Any], supplied: Supplied) -> Any:
    require_code(state["state"]["model"])
    kind = pkgutil.resolve_name(f"estimand.inference.streams.{_MODULES[state['class']]}:{state['class']}")
    return kind.from_state(state["state"])
