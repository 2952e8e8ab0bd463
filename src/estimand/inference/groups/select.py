"""`select(..., by=)`: fit each candidate to all the groups at once, and keep the best two of each group."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.data.columns import has_labels
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.errors import DataError, NoEstimateError
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.inference.candidates import default_candidates
from estimand.inference.groups.parts import Parts, Stacks, one_by_one
from estimand.inference.groups.result import Groups
from estimand.inference.groups.tables import RankingTable
from estimand.inference.groups.together import Solved, is_parametric
from estimand.inference.ranking import Entry, Ranking
from estimand.inference.result import Scored
from estimand.inference.select import _Contest, _named, select
from estimand.inference.univariate import by_row
from estimand.numerics.types import Array, Seed


def _possible(model: Family, stacks: Stacks, resolution: float | None) -> Array:
    """An exact value outside the support rules a group out, with no need to ask why."""
    rows, rounded = stacks.rows, resolution is not None and not model.support.whole
    return stacks.every(rounded | (rows.x != rows.high) | model.support.contains(rows.x))


def _is_stackable(model: Distribution) -> bool:
    return isinstance(model, Mixture) or (is_parametric(model) and not by_row(model))


def _score(criterion: str, n: float, n_params: int, loglik: float) -> float:
    scored = Scored()
    scored.n, scored.n_params, scored.loglik = n, n_params, loglik
    return getattr(scored, criterion)


class _Entry(NamedTuple):
    score: float
    name: str
    loglik: float
    at_limit: bool
    dist: Callable[[], Any]


def _member(solved: Solved, place: int) -> Family:
    return solved.model._completed({name: values[place] for name, values in solved.params.items()})


class _Contests:
    """Every candidate's fit to every group that can be stacked."""

    def __init__(self, stacks: Stacks, models: list[Any] | None, criterion: str) -> None:
        self._stacks, self._criterion, self._by_default, rows = stacks, criterion, models is None, stacks.rows
        used = stacks.sizes > 0
        self.open = stacks.stackable & ~stacks.every(
            rows.x == np.repeat(rows.x[stacks.starts[used]], stacks.sizes[used])
        )
        if rows.upper is not None:
            self.open &= ~stacks.every(rows.x == rows.upper)  # alone, these would not be taken as censored
        # The families for whole numbers include all the others.
        whole = Sample(Rows(np.zeros(1), None if rows.upper is None else np.ones(1)), stacks.resolution)
        families = {n: m for n, m in _named(models or default_candidates(whole, None)[0]).items() if is_parametric(m)}
        self._counted = np.zeros(len(self.open), bool)
        self._entries: list[list[_Entry]] = [[] for _ in self.open]
        # Counts go first: once one of them fits, densities must be scored as probabilities too.
        for name, model in families.items():
            if model.support.whole:
                self._counted[self._enter_family(name, model, self.open, stacks.resolution)] = True
        if models is None or len(families) < len(models):
            one_by_one(np.flatnonzero(self.open).tolist(), partial(self._mixtures, models), self._enter_mixtures)
        for name, model in families.items():
            if not model.support.whole:
                self._enter_family(name, model, self.open & ~self._counted, stacks.resolution)
                self._enter_family(name, model, self._counted, 1.0)

    def _enter_family(self, name: str, model: Family, chosen: Array, resolution: float | None) -> list[int]:
        stacks, entered = self._stacks, []
        for solved in stacks.solve_all(model, chosen & _possible(model, stacks, resolution), resolution):
            for place, index in enumerate(solved.which.tolist()):
                loglik = solved.loglik.item(place)
                score = _score(self._criterion, stacks.n.item(index), len(model._holes), loglik)
                self._entries[index].append(
                    _Entry(score, name, loglik, bool(solved.limit), partial(_member, solved, place))
                )
                entered.append(index)
        return entered

    def _contest(self, index: int) -> tuple[_Contest, Sample]:
        sample = self._stacks.sample(index).rounded(1.0 if self._counted[index] else self._stacks.resolution)
        return _Contest(sample, self._criterion, 0, 0, self._by_default), sample

    def _mixtures(self, models: list[Any] | None, index: int) -> list[Entry]:
        """Mixtures do not stack, so each group fits its own."""
        contest, sample = self._contest(index)
        named: dict[str, Any] = _named(models or default_candidates(sample, None)[0])
        for name, model in sorted(named.items(), key=lambda item: not item[1].support.whole):
            if not is_parametric(model):
                contest.enter(name, model, sample)
        return contest._entries

    def _enter_mixtures(self, index: int, entries: list[Entry]) -> None:
        for name, found, score in entries:
            self._entries[index].append(_Entry(score, name, found.loglik, found.at_limit, partial(copy, found.dist)))
            self._counted[index] |= found.dist.support.whole

    def leaders(self, index: int) -> list[tuple[str, float, dict[str, Any]]] | None:
        """The best two. None where it takes `select` itself to tell them."""
        entries = sorted(self._entries[index], key=lambda entry: entry.score)
        plain = [entry.loglik for entry in entries if not entry.at_limit]
        # A limit that is also a candidate is listed once.
        entries = [e for e in entries if not (e.at_limit and any(abs(e.loglik - other) < 1e-6 for other in plain))]
        if not entries or not np.all(np.diff([entry.score for entry in entries[:3]]) > 1e-5):
            return None
        contest, sample = self._contest(index)
        dists = [entry.dist() for entry in entries[:2]]
        try:
            for dist in dists:
                contest._check_not_spike(dist, sample)
        except NoEstimateError:
            return None
        return [(entry.name, entry.score, dist.params) for entry, dist in zip(entries, dists, strict=False)]


def select_groups(
    data: Any,
    models: list[Distribution] | None,
    criterion: str,
    by: Any,
    weights: Any,
    truncated: Any,
    resolution: float | None,
    folds: int,
    seed: Seed,
    period: float | None = None,
) -> Groups:
    parts = Parts(data, by, {"weights": weights, "truncated": truncated, "resolution": resolution})
    grouping, table = parts.grouping, RankingTable(criterion, len(parts.grouping))
    table["n"][:] = grouping.sizes
    left = np.ones(len(grouping), bool)
    labelled = isinstance(parts.data, np.ndarray) and has_labels(parts.data)
    if criterion != "cv" and period is None and not labelled and all(_is_stackable(m) for m in models or ()):
        stacks = parts.stacks(None)
        with np.errstate(all="ignore"):
            contests, table["n"][:] = _Contests(stacks, models, criterion), stacks.n
            for index in np.flatnonzero(contests.open).tolist():
                if leaders := contests.leaders(index):
                    table.put_leaders(index, leaders)
                    left[index] = False
    result_of = partial(_select_one, parts, models, criterion, folds, seed, period)
    errors = one_by_one(np.flatnonzero(left).tolist(), result_of, table.put_result)
    return Groups(
        "The best model of", grouping.keys, grouping.columns, table.finished(), errors, result_of, grouping.n_missing
    )


def _select_one(parts: Parts, models: Any, criterion: str, folds: int, seed: Seed, period: Any, index: int) -> Ranking:
    data, options = parts.arguments(index)
    models = models and [parts.model(model, index) for model in models]
    try:
        return select(data, models, criterion, folds=folds, seed=seed, period=period, **options)
    except DataError as error:
        raise parts.grouping.renumbered(error, index) from None
