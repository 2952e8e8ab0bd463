"""Groups compared with each other, and with a baseline among them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.results.result import common_dist
from estimand.tasks.calls.estimate import estimate
from estimand.tasks.comparison.groups import REFUSALS, GroupedRows, one_distribution, shared_parameters
from estimand.tasks.groups.comparison import Contrast, GroupComparison
from estimand.tasks.groups.plain import key_text
from estimand.tasks.groups.result import Groups
from estimand.tasks.processes import map_in_processes

Quantity = Callable[[Any], Any]


class Versus(NamedTuple):
    """Each group's baseline, what to compare with it, and the options of `estimate`."""

    baselines: Mapping[Any, Any]
    quantities: Mapping[str, Quantity]
    options: Mapping[str, Any]


def _contrasts(groups: Groups[Any], versus: Versus, asked: tuple[Any, str]) -> list[Contrast] | str:
    """A difference and, of positive quantities, a ratio. Or else the reason that there is none."""
    key, name = asked
    of, base = versus.quantities[name], versus.baselines[key]
    kinds = {"difference": lambda a, b: of(b) - of(a), "ratio": lambda a, b: of(b) / of(a)}
    pair = groups[base], groups[key]
    try:
        values = np.array([of(common_dist(getattr(own, "best", own))) for own in pair])
        if not np.isfinite(values).all():
            raise ValueError("one of the two has no finite estimate of it")
        wanted = list(kinds) if np.all(values > 0) else ["difference"]
        return [Contrast(key, base, name, kind, estimate(kinds[kind], *pair, **versus.options)) for kind in wanted]
    except REFUSALS as error:
        return f"The {name} of {key_text(key)} is not compared with that of {key_text(base)}: {error}."


@np.errstate(all="ignore")
def compared(groups: Groups[Any], rows: GroupedRows, versus: Versus | None = None) -> GroupComparison:
    """Whether the groups differ. With a baseline, also in which parameters and by how much."""
    notes: list[str] = []

    def tried(what: str, test: Callable[[], Any]) -> Any:
        try:
            return test()
        except REFUSALS as error:
            return notes.append(f"{what} could not be tested: {error}.")

    test = tried("Whether the groups differ", partial(one_distribution, rows))
    if versus is None:
        return GroupComparison(test, {}, [], notes)
    tests = {name: tried(f"Whether they share {name}", own) for name, own in shared_parameters(rows).items()}
    pairs = [key for key, base in versus.baselines.items() if key in groups and base in groups]
    asked = [(key, name) for key in pairs for name in versus.quantities]
    found = map_in_processes(partial(_contrasts, groups, versus), asked, "comparing")
    notes += [own for own in found if isinstance(own, str)]
    if lacking := [key_text(key) for key in versus.baselines if key in groups and key not in pairs]:
        notes.append(f"These have no fitted baseline to be compared with: {'; '.join(lacking)}.")
    contrasts = [contrast for own in found if not isinstance(own, str) for contrast in own]
    return GroupComparison(test, {name: own for name, own in tests.items() if own}, contrasts, notes)
