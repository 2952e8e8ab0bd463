"""Send groups to their solver. Rows that are too many to fetch go through a keyed stream."""

from typing import Any

import numpy as np

from estimand.data.empirical import MOST_FETCHED
from estimand.data.keyed import BY_ROW, fetch_keyed
from estimand.data.parts import holds_text
from estimand.data.reading import is_censored
from estimand.data.source import too_long_to_fetch
from estimand.data.tables import is_table
from estimand.errors import NeedsMemoryError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.density.base import Nonparametric
from estimand.families.empirical import Empirical
from estimand.families.multivariate.student import MultivariateT
from estimand.model.holes import is_parametric
from estimand.results.univariate import by_row
from estimand.tasks.groups.fit import Pool, check_options, fit_each
from estimand.tasks.groups.result import Groups
from estimand.tasks.streams.online import Online

_OF_ROWS = (*BY_ROW, "resolution")


def _stream(
    model: Distribution | None, data: Any, by: Any, options: dict[str, Any], sketch: bool = False, prior: Any = None
) -> Online:
    if isinstance(model, Nonparametric) and model.needs_every_row:
        raise too_long_to_fetch(f"by= with {type(model).__name__}")
    weights, exposure, truncated, resolution = map(options.get, _OF_ROWS)
    has_row_windows = truncated is not None and any(map(np.ndim, truncated))
    if exposure is not None or has_row_windows or (is_parametric(model) and by_row(model)):
        raise too_long_to_fetch("by= with a held value or a truncation for each row")
    sketched = sketch or is_censored(data) or None
    return Online(model, sketch=sketched, prior=prior, truncated=truncated, resolution=resolution).update(
        data, weights, by
    )


def fit_groups(model: Distribution, data: Any, by: Any, pool: Pool = False, **options: Any) -> Groups:
    """`pool` names parameters to draw towards those of the other groups, or is True for all."""
    check_options(model, options, pool := bool(pool) if isinstance(pool, np.bool_) else pool)
    # No stream can stand in for the rows of their own distribution, so more of those are fetched.
    keeps_rows = isinstance(model, Empirical)
    try:
        data, by, options = fetch_keyed(data, by, options, MOST_FETCHED if keeps_rows else None)
    except NeedsMemoryError:
        if keeps_rows:
            raise
        others = {name: value for name, value in options.items() if value is not None and name not in _OF_ROWS}
        return _stream(model, data, by, options, pool is not False or "method" in options).fit(pool=pool, **others)
    return fit_each(model, data, by, options, pool)


def select_groups(
    data: Any, by: Any, options: dict[str, Any], models: list[Distribution] | None, criterion: str, **settings: Any
) -> Groups:
    from estimand.tasks.groups.select import rank_each

    try:
        data, by, options = fetch_keyed(data, by, options)
    except NeedsMemoryError:
        # A stream keeps labels and tables only for a model of them.
        kind = MultivariateT() if is_table(data) else Categorical() if holds_text(data) else None
        return _stream(kind, data, by, options).select(models, criterion, **settings)
    return rank_each(data, by, options, models, criterion, **settings)


def posterior_groups(model: Distribution, prior: Any, data: Any, by: Any, options: dict[str, Any]) -> Groups:
    from estimand.tasks.groups.posterior import posterior_of_each

    try:
        data, by, options = fetch_keyed(data, by, options)
    except NeedsMemoryError:
        return _stream(model, data, by, options, prior=prior).posterior()
    return posterior_of_each(model, prior, data, by, options)
