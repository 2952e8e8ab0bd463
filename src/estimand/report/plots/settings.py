"""A regression on probability paper, with a line for each setting of its covariates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.weights import is_sampled
from estimand.report.plots.axes import label
from estimand.report.plots.covariates import Explanatory, seen_at
from estimand.report.plots.fits import scene_with
from estimand.report.plots.parts import told_apart, wrapped
from estimand.report.plots.probability import probability
from estimand.report.plots.scene import Scene

if TYPE_CHECKING:
    from estimand.methods.regression.result import Regression

# Each setting gets its own points if there are at most so many, and they average at least so many rows.
_MOST_SETTINGS, _FEWEST_AT_SETTING = 10, 3


def _scene(table: Explanatory, setting: Mapping[Any, float], rows: Rows | None, step: float | None) -> Scene:
    (seen,) = seen_at(table.at(setting), 1)
    sample = None
    if rows is not None:
        sample = Sample(rows if np.any(rows.x < rows.high) else replace(rows, upper=None))
        sample = sample.weighted(True) if is_sampled(table.fit.weighting) else sample
    return scene_with({type(seen.dist).__name__: seen}, sample, step, table.response_name)


def on_paper(fit: "Regression", ax: Any = None, *, at: Any = None, **options: Any) -> Any:
    """A line for each setting of the covariates if they are few. Otherwise every row is carried to one setting."""
    table, scenes = Explanatory(fit), dict[str, Scene]()
    asked, rows = table.settings(at), table.response
    distinct, which = np.unique(np.column_stack([own.values for own in table.values()]), axis=0, return_inverse=True)
    are_few = len(distinct) <= min(_MOST_SETTINGS, rows.n / _FEWEST_AT_SETTING)
    if is_pooled := not are_few or table.has_row_options or rows.floor is not None:
        first, *asked = asked
        scenes[table.words(first) if asked else ""] = _scene(table, first, table.carried(first, True), None)
    else:
        asked, step = asked * (at is not None), None if rows.step is None else float(rows.step[0])
        seen = [dict(zip(table, values, strict=True)) for values in distinct]
        for index, name in enumerate(told_apart(map(table.words, seen))):
            scenes[name] = _scene(table, seen[index], table.recorded.take(which.ravel() == index), step)
    for setting in asked:
        if table.words(setting) not in scenes:
            scenes[table.words(setting)] = _scene(table, setting, None, None)
    ax = probability(scenes, ax, **options)
    if not is_pooled:
        return label(ax, title=ax.get_title() + table.share_words)
    return label(ax, title=f"{ax.get_title()}{table.share_words}\n{wrapped(f'Rows moved to {table.words(first)}')}")
