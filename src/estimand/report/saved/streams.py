"""A stream's state, from which it goes on as if it had never stopped."""

from typing import Any

import estimand
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Supplied

_CLASSES = ("Online", "RobbinsMonro", "OnlineRegression")


def state(stream: Any, whole: bool) -> dict[str, Any]:
    name = next(base.__name__ for base in type(stream).__mro__ if base.__name__ in _CLASSES)
    return {"class": name, "state": stream.state()}


def restore(state: dict[str, Any], supplied: Supplied) -> Any:
    if state["class"] not in _CLASSES:
        raise ValueError(f"there is no stream {state['class']!r}")
    require_code(state["state"].get("model"))
    return getattr(estimand, state["class"]).from_state(state["state"])
