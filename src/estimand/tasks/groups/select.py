"""`select(..., by=)`: fit each candidate to all the groups at once, and keep the best two of each group."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.data.columns import has_labels
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.tables import is_table
from estimand.engine.stacked_solve import Solutions
from estimand.errors import NoEstimateError
from estimand.families.base import Distribution
from estimand.families.bounded import Uniform
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.model.holes import is_parametric
from estimand.model.support import edge_penalty, fixed_ends, has_mass_at_zero, may_have_edges
from estimand.numerics.types import Array, Seed
from estimand.results.ranking import Ranking
from estimand.results.univariate import by_row
from estimand.tasks.groups.parts import Split
from estimand.tasks.groups.result import Groups, one_by_one
from estimand.tasks.groups.stacks import Stacks
from estimand.tasks.groups.tables import RankingTable
from estimand.tasks.selection.candidates import anchored_uniform, by_name, default_candidates
from estimand.tasks.selection.contest import Contest, Rival, score_of, size_of
from estimand.tasks.selection.rank import rank


def _possible(model: Family, stacks: Stacks, resolution: float | None) -> Array:
    """An exact value outside the support rules a group out, with no need to ask why."""
    rows, rounded = stacks.rows, resolution is not None and not model.support.whole
    return stacks.every(rounded | (rows.x != rows.high) | model.support.contains(rows.x))


def _is_stackable(model: Distribution) -> bool:
    return not model.batch_shape if isinstance(model, Mixture) else is_parametric(model) and not by_row(model)


class _GroupEntry(NamedTuple):
    score: float
    name: str
    loglik: float
    at_limit: bool
    dist: Callable[[], Any]


class _Own(NamedTuple):
    """What a group fits alone: its mixtures, which do not stack, and any models that its rows call for."""

    contest: Contest
    sample: Sample
    models: dict[str, Any]


def _member(solved: Solutions, place: int) -> Family:
    return solved.model.filled({name: values[place] for name, values in solved.params.items()})


class _Contests:
    """Every candidate's fit to every group that can be stacked."""

    def __init__(self, stacks: Stacks, models: list[Any] | None, criterion: str) -> None:
        self._stacks, self._criterion, self._by_default, rows = stacks, criterion, models is None, stacks.rows
        self.open = stacks.stackable & np.less(*stacks.ends())
        if rows.upper is not None:
            self.open &= ~stacks.every(rows.x == rows.upper)  # alone, these would not be taken as censored
        # The families for whole numbers include all the others.
        whole = Sample(Rows(np.zeros(1), None if rows.upper is None else np.ones(1)), stacks.resolution)
        families = {n: m for n, m in by_name(models or default_candidates(whole, None)[0]).items() if is_parametric(m)}
        self._families = families
        self._counted = np.zeros(len(self.open), bool)
        self._entries: list[list[_GroupEntry]] = [[] for _ in self.open]
        # Counts go first: once one of them fits, densities must be scored as probabilities too.
        for name, model in families.items():
            if model.support.whole:
                self._counted[self._enter_family(name, model, self.open, stacks.resolution)] = True
        if stacks.resolution is None:
            # Values on a boundary may be taken as rounded, to a step that is each group's own.
            ends = set().union(
                *map(fixed_ends, models or families.values()), () if rows.has_row_windows else rows.window or ()
            )
            ends |= {0.0} if any(map(has_mass_at_zero, models or ())) else set()
            self.open &= self._counted | stacks.every(~np.isin(rows.x, list(ends)) | (rows.x != rows.high))
        self._mixed: dict[int, _Own] = {}
        if models is None or len(families) < len(models):
            one_by_one(np.flatnonzero(self.open).tolist(), partial(self._own_counts, models), self._keep_own)
        for name, model in families.items():
            if not model.support.whole:
                self._enter_family(name, model, self.open & ~self._counted, stacks.resolution)
                self._enter_family(name, model, self._counted, 1.0)
        one_by_one(list(self._mixed), self._own_densities, self._mixed.__setitem__)

    def _enter_family(self, name: str, model: Family, chosen: Array, resolution: float | None) -> list[int]:
        stacks, entered = self._stacks, []
        for solved in stacks.solve_all(model, chosen & _possible(model, stacks, resolution), resolution):
            is_edged = may_have_edges(solved.model)
            for place, index in enumerate(solved.which.tolist()):
                n, loglik, dist = stacks.n.item(index), solved.loglik.item(place), partial(_member, solved, place)
                score = score_of(self._criterion, n, len(model.holes), loglik)
                score += edge_penalty(model, dist(), n, self._criterion) if is_edged else 0.0
                self._entries[index].append(_GroupEntry(score, name, loglik, bool(solved.limit), dist))
                entered.append(index)
        return entered

    def _contest(self, index: int) -> tuple[Contest, Sample]:
        sample = self._stacks.sample(index).rounded(1.0 if self._counted[index] else self._stacks.resolution)
        return Contest(sample, self._criterion, 0, 0, self._by_default), sample

    def _own_counts(self, models: list[Any] | None, index: int) -> _Own:
        contest, sample = self._contest(index)
        named = by_name(models or default_candidates(sample, None)[0])
        own = {name: model for name, model in named.items() if name not in self._families}
        return self._enter_own(index, _Own(contest, sample, own), are_counts=True)

    def _own_densities(self, index: int) -> _Own:
        return self._enter_own(index, self._mixed[index], are_counts=False)

    def _enter_own(self, index: int, own: _Own, are_counts: bool) -> _Own:
        contest, sample, models = own
        contest.rivals += [
            Rival(family, len(family.holes), entry.score, entry.loglik, entry.dist)
            for entry in self._entries[index]
            if (family := self._families[entry.name]).support.whole == are_counts
        ]
        for name, model in models.items():
            if model.support.whole == are_counts:
                contest.enter(name, model, sample)
        return own

    def _keep_own(self, index: int, own: _Own) -> None:
        self._mixed[index] = own
        self._counted[index] |= any(entry.fit.dist.support.whole for entry in own.contest.entries())

    def _scored(self, index: int) -> list[_GroupEntry]:
        """All of a group's fits that are ranked, in order."""
        entries = self._entries[index]
        if (mixed := self._mixed.pop(index, None)) is not None:
            sized = ((size_of(self._families[entry.name], entry.dist()), entry.score) for entry in entries)
            for name, found, score in mixed.contest.entries(sized):
                entries.append(_GroupEntry(score, name, found.loglik, found.at_limit, partial(copy, found.dist)))
        return sorted(entries, key=lambda entry: entry.score)

    def leaders(self, index: int) -> list[tuple[str, float, dict[str, Any]]] | None:
        """The best two. None where it takes `select` itself to tell them."""
        entries, n = self._scored(index), self._stacks.n.item(index)
        for entry in entries[1:] if self._by_default else ():
            is_uniform = isinstance(self._families.get(entry.name), Uniform)
            if is_uniform and anchored_uniform(entry.dist(), n, entry.score - entries[0].score) is not None:
                return None
        plain = [entry.loglik for entry in entries if not entry.at_limit]
        # A limit that is also a candidate is listed once.
        entries = [e for e in entries if not (e.at_limit and any(abs(e.loglik - other) < 1e-6 for other in plain))]
        if not entries or not np.all(np.diff([entry.score for entry in entries[:3]]) > 1e-5):
            return None
        contest, sample = self._contest(index)
        dists = [entry.dist() for entry in entries[:2]]
        try:
            for dist in dists:
                contest.check_not_spike(dist, sample)
        except NoEstimateError:
            return None
        return [(entry.name, entry.score, dist.params) for entry, dist in zip(entries, dists, strict=False)]


def rank_each(
    data: Any,
    by: Any,
    options: dict[str, Any],
    models: list[Distribution] | None,
    criterion: str,
    folds: int | None,
    seed: Seed,
    period: float | None,
) -> Groups:
    split = Split(data, by, options)
    table = RankingTable(criterion, split.grouping.sizes)
    is_numbers = not (is_table(split.data) or (isinstance(split.data, np.ndarray) and has_labels(split.data)))
    if criterion != "cv" and period is None and is_numbers and all(map(_is_stackable, models or ())):
        stacks = split.stacks()
        with np.errstate(all="ignore"):
            contests, table["n"][:] = _Contests(stacks, models, criterion), stacks.n
            for index in np.flatnonzero(contests.open).tolist():
                if leaders := contests.leaders(index):
                    table.put_leaders(index, leaders)
    ask = partial(rank, criterion=criterion, folds=folds, seed=seed, period=period)
    return split.finish(table, partial(_select_one, split, models, ask))


def _select_one(split: Split, models: Any, ask: Callable[..., Any], index: int) -> Ranking:
    return split.in_group(partial(ask, candidates=models and [split.model(model, index) for model in models]), index)
