"""`select(..., by=)`: fit each candidate to all the groups at once, and keep the best two of each group."""

from functools import partial
from typing import Any

import numpy as np

from estimand.data.columns import has_labels
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.errors import DataError, NoEstimateError
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.inference.candidates import default_candidates
from estimand.inference.fit import fit
from estimand.inference.groups.fit import one_by_one
from estimand.inference.groups.parts import Parts, Stacks
from estimand.inference.groups.result import Columns, Groups
from estimand.inference.groups.together import Solved
from estimand.inference.ranking import Ranking
from estimand.inference.result import Scored
from estimand.inference.select import _Contest, _named, select
from estimand.inference.univariate import by_row
from estimand.numerics.types import Array, Seed


def _solve_all(model: Family, stacks: Stacks, chosen: Array, resolution: float | None) -> list[Solved]:
    if not chosen.any():
        return []
    rows, rounded = stacks.rows, resolution is not None and not model.support.whole
    # An exact value outside the support rules a group out, with no need to ask why.
    left = chosen & stacks.every(rounded | (rows.x != rows.high) | model.support.contains(rows.x))
    found = stacks.solve(model, left, resolution)
    for solved in found:
        left[solved.which] = False
    one_by_one(
        np.flatnonzero(left).tolist(),
        lambda index: fit(model, stacks.sample(index).rounded(resolution)),
        lambda index, own: found.append(Solved.of(index, own)),
    )
    return found


def _score(criterion: str, n: float, n_params: int, loglik: float) -> float:
    scored = Scored()
    scored.n, scored.n_params, scored.loglik = n, n_params, loglik
    return getattr(scored, criterion)


class _Contests:
    """Every candidate's fit to every group that can be stacked."""

    def __init__(self, stacks: Stacks, models: list[Any] | None, criterion: str) -> None:
        self._stacks, self._criterion, rows = stacks, criterion, stacks.rows
        used = stacks.sizes > 0
        constant = stacks.every(rows.x == np.repeat(rows.x[stacks.starts[used]], stacks.sizes[used]))
        self.open = stacks.stackable & ~constant
        if rows.upper is not None:
            self.open &= ~stacks.every(rows.x == rows.upper)  # alone, these would not be taken as censored
        whole = Sample(Rows(np.zeros(1), None if rows.upper is None else np.ones(1)), stacks.resolution)
        named: dict[str, Any] = _named(models or default_candidates(whole)[0])
        self._counted = np.zeros(len(self.open), bool)
        self._entries: list[list[tuple[float, str, Solved, int]]] = [[] for _ in self.open]
        # Counts go first: once one of them fits, densities must be scored as probabilities too.
        for name, model in sorted(named.items(), key=lambda item: not item[1].support.whole):
            if model.support.whole:
                found = _solve_all(model, stacks, self.open, stacks.resolution)
                for solved in found:
                    self._counted[solved.which] = True
            else:
                found = _solve_all(model, stacks, self.open & ~self._counted, stacks.resolution)
                found += _solve_all(model, stacks, self._counted, 1.0)
            for solved in found:
                for place, (index, loglik) in enumerate(
                    zip(solved.which.tolist(), solved.loglik.tolist(), strict=True)
                ):
                    score = _score(criterion, stacks.n[index], len(model._holes), loglik)
                    self._entries[index].append((score, name, solved, place))

    def leaders(self, index: int) -> list[tuple[str, float, Family]] | None:
        """The best two. None where it takes `select` itself to tell them."""
        entries = sorted(self._entries[index], key=lambda entry: entry[0])
        plain = [solved.loglik[place] for _, _, solved, place in entries if solved.limit is None]
        # A limit that is also a candidate is listed once.
        entries = [
            e for e in entries if e[2].limit is None or not any(abs(e[2].loglik[e[3]] - v) < 1e-6 for v in plain)
        ]
        if not entries or not np.all(np.diff([entry[0] for entry in entries[:3]]) > 1e-5):
            return None
        sample, found = self._stacks.sample(index), []
        for score, name, solved, place in entries[:2]:
            dist = solved.model._completed({name: values[place] for name, values in solved.params.items()})
            if not self._counted[index]:
                try:
                    _Contest(sample, self._criterion, 0, 0)._check_not_spike(dist, sample)
                except NoEstimateError:
                    return None
            found.append((name, score, dist))
        return found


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
) -> Groups:
    parts = Parts(data, by, {"weights": weights, "truncated": truncated, "resolution": resolution})
    grouping, table = parts.grouping, Columns(len(parts.grouping))
    table["n"] = grouping.sizes.astype(float)
    for name in ("model", "params", criterion, "runner_up", "difference"):
        table[name] = np.full(len(grouping), np.nan if name in (criterion, "difference") else None)

    def record(index: int, leaders: list[tuple[str, float, Any]]) -> None:
        (table["model"][index], table[criterion][index], dist), *others = leaders
        table["params"][index] = dist.params
        for name, score, _ in others:
            table["runner_up"][index], table["difference"][index] = name, score - leaders[0][1]

    def record_ranking(index: int, ranking: Ranking) -> None:
        table["n"][index] = ranking.best.n
        record(index, list(zip(ranking.names, ranking.scores, (own.dist for own in ranking.fits[:2]), strict=False)))

    left = np.ones(len(grouping), bool)
    labelled = isinstance(parts.data, np.ndarray) and has_labels(parts.data)
    if criterion != "cv" and not labelled and all(isinstance(m, Family) and not by_row(m) for m in models or ()):
        stacks = parts.stacks(None)
        with np.errstate(all="ignore"):
            contests, table["n"][:] = _Contests(stacks, models, criterion), stacks.n
            for index in np.flatnonzero(contests.open).tolist():
                if leaders := contests.leaders(index):
                    record(index, leaders)
                    left[index] = False
    result_of = partial(_select_one, parts, models, criterion, folds, seed)
    errors = one_by_one(np.flatnonzero(left).tolist(), result_of, record_ranking)
    return Groups("The best model of", grouping.keys, grouping.columns, table, errors, result_of, grouping.n_missing)


def _select_one(parts: Parts, models: Any, criterion: str, folds: int, seed: Seed, index: int) -> Ranking:
    data, options = parts.arguments(index)
    models = models and [parts.model(model, index) for model in models]
    try:
        return select(data, models, criterion, folds=folds, seed=seed, **options)
    except DataError as error:
        raise parts.grouping.renumbered(error, index) from None
