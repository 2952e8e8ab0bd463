"""Fit candidates to all the rows together, and rank them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from estimand.data.levels import is_numbers_as_text
from estimand.data.limits import has_limits
from estimand.data.parts import holds_text
from estimand.data.reading import read_column, read_sample
from estimand.errors import DataError, NoEstimateError
from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.density.base import Nonparametric
from estimand.families.density.histogram import Histogram
from estimand.families.density.kde import KDE
from estimand.families.family import Family
from estimand.families.flat import flatten
from estimand.families.mixture import Mixture
from estimand.methods.fit import as_model, fit_model
from estimand.numerics.types import Seed
from estimand.progress import progress
from estimand.results.nested import check_same_labels
from estimand.results.ranking import Entry, Ranking
from estimand.results.result import CRITERIA
from estimand.results.univariate import by_row
from estimand.tasks.selection.candidates import by_name, default_candidates
from estimand.tasks.selection.contest import Contest, is_discrete

Candidates = Iterable[Distribution | type[Distribution]] | Distribution | type[Distribution] | None


def checked_candidates(
    candidates: Candidates, criterion: str, folds: int | None, period: float | None
) -> list[Distribution] | None:
    """As models, or None for the default ones."""
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}")
    if folds is not None and criterion != "cv":
        raise ValueError('folds is for criterion="cv"')
    if isinstance(candidates, Distribution | type):
        candidates = [candidates]
    models = None if candidates is None else [as_model(model) for model in candidates]
    if models == []:
        raise ValueError("candidates is empty")
    if period is not None and models is not None:
        raise ValueError("period chooses the default candidates; give your own theirs, as in VonMises(period=24)")
    return models


def rank_column(
    data: Any,
    models: list[Distribution] | None = None,
    criterion: str = "bic",
    weights: Any = None,
    truncated: Any = None,
    resolution: float | None = None,
    period: float | None = None,
    folds: int = 5,
    seed: Seed = 0,
) -> Ranking:
    """The arguments are those of `es.select`, checked."""
    data = read_column(data)
    if holds_text(data) and all(isinstance(m, Categorical) for m in models or ()):
        if period is not None:
            raise DataError("period is for numbers on a circle, but the data is labels")
        return _select_labels(data, models, criterion, weights=weights, truncated=truncated, resolution=resolution)

    sample = read_sample(data, weights, truncated, resolution)
    if sample.plain and sample.extent.least_upper == sample.extent.greatest_lower:
        raise NoEstimateError(f"the data is constant, {sample.extent.least_upper:.15g}, so no family can be chosen")
    by_default = models is None
    models, skipped = default_candidates(sample, period) if models is None else (models, {})
    check_same_labels(models)
    if by_default and criterion == "cv" and sample.plain and not sample.source.window:
        models += [KDE(period=period)] + [Histogram()] * (period is None)
    with np.errstate(all="ignore"):
        sample.prepare([s for m in models if isinstance(m, Family) for s in m.sufficient_statistics()])
        contest = Contest(sample, criterion, folds, seed, by_default)
        named = by_name(models)
        with progress(len(models), "fitting") as advance:
            # Counts go first: once one of them fits, densities must be scored as probabilities too.
            for are_counts in (True, False):
                if not are_counts:
                    contest.allow_for_rounding(models)
                for name, model in named.items():
                    if is_discrete(model) == are_counts:
                        own = _given_by_row(model)
                        rows = read_sample(data, weights, truncated, resolution, own) if own else sample
                        contest.enter(name, model, rows)
                        advance(1)
        return contest.ranking(skipped, seed)


def _given_by_row(model: Distribution) -> dict[str, Any]:
    if isinstance(model, Mixture):
        return by_row(flatten(model)) if model.batch_shape else {}
    return by_row(model) if isinstance(model, Family) and not isinstance(model, Nonparametric) else {}


def _select_labels(labels: Any, models: list[Distribution] | None, criterion: str, **options: Any) -> Ranking:
    if criterion == "cv":
        raise ValueError('labels are ranked by "bic", "aic" or "aicc"')
    if models is None and is_numbers_as_text(labels):
        raise DataError(
            "the data is numbers written as text; convert them, or fit es.Categorical() to treat them as labels"
        )
    if models is None and has_limits(labels):
        raise DataError(
            "the data is numbers, some written as limits such as <0.5; read it with es.parse_censored, or fit"
            " es.Categorical() to treat them as labels"
        )
    fits = {name: fit_model(model, labels, **options) for name, model in by_name(models or [Categorical()]).items()}
    entries = [Entry(name, found, getattr(found, criterion)) for name, found in fits.items()]
    return Ranking(entries, {} if models else {"other families": "are for numbers"}, criterion)
