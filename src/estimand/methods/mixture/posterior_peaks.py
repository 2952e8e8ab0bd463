"""The peaks of a mixture's posterior, of which it has a copy for each order of the components that are alike."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from estimand.engine.target import Target
from estimand.methods.mixture.labels import Relabelling
from estimand.numerics.peaks import Mode
from estimand.numerics.types import Array


def peaks_in_one_order(
    target: Target, labels: Relabelling, model: Any, starts: Iterable[Array], climbed: Callable[[Array], list[Mode]]
) -> list[Mode]:
    """The first of the `starts` is tried in other orders too. It gives the target its symmetry, if it has one."""
    first, *others = starts
    modes = climbed(np.array([first, *others, *labels.other_orders(first, [*map(type, model.components)])]))
    if not (modes and labels.groups):
        return modes
    labels.separate(modes[0])
    target.symmetry, points = labels, np.array([mode.point for mode in modes])
    return modes if np.array_equal(labels.canonical(points), points) else climbed(labels.canonical(points))
