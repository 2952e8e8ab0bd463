"""Partial pooling: learn from all the groups a prior for each one's parameters."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from estimand.data.grouping import by_size
from estimand.data.rows import Rows
from estimand.engine.stacked_solve import Solutions
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.methods.fit import fit_model
from estimand.methods.hierarchical.population import Population, learn_populations
from estimand.model.holes import with_values
from estimand.numerics.types import Array
from estimand.tasks.groups.stacks import Stacks

_FEWEST_GROUPS = 3
_SCALES = {(-np.inf, np.inf): "{}", (0.0, np.inf): "log {}", (0.0, 1.0): "the log odds of {}"}


class Pooling(NamedTuple):
    """The model with the priors that were `learnt`, and with `wider` ones, which allow for their being estimated."""

    learnt: Family
    wider: Family
    notes: list[str]

    def joined(self, learnt: list[Solutions], wider: list[Solutions]) -> list[Solutions]:
        """The estimates of the first with the errors of the second, for the groups that are regular in both."""
        learnt, wider = ([own for own in side if own.limit is None] for side in (learnt, wider))
        if not (learnt and wider):
            return []
        first, second = Solutions.stacked(learnt), Solutions.stacked(wider)
        _, in_first, in_second = np.intersect1d(first.which, second.which, assume_unique=True, return_indices=True)
        first, second = first.take(in_first), second.take(in_second)
        common = {name: np.full(len(in_first), self.learnt.given[name]) for name in second.params.keys() - first.params}
        params = {name: (first.params | common)[name] for name in second.params}
        return [second._replace(params=params, loglik=first.loglik, peaks=second.params)] * bool(len(in_first))


def _names(model: Family, pool: bool | str | Iterable[str]) -> list[str]:
    free = [name for name in model.holes if name not in model.priors]
    names = free if pool is True else [pool] if isinstance(pool, str) else list(pool)  # type: ignore[arg-type]
    if not names or set(names) - set(free):
        raise ValueError(f"pool takes True or some of the parameters that are left out, {free}, not {pool!r}")
    ranges = [model.spelling.constraints[name] for name in model.holes]
    irregular = any(model.declared[name].irregular for name in model.holes if name in model.declared)
    if irregular or (model.circular and "mean" in names) or any((c.low, c.high) not in _SCALES for c in ranges):
        raise ValueError(f"{model!r} has an edge, a kink or an angle among its parameters, so they cannot be pooled")
    return names


def _ignoring_groups(model: Family, stacks: Stacks) -> Family:
    sample = stacks.ordinary(model)
    whole = fit_model(with_values(model, sample.source.held), sample)
    if whole.at_limit and (approach := whole.solution.approach) and approach.start is not None:
        return approach.objective.dist(approach.start)  # the differences between the groups may be what took it there
    if whole.at_limit:
        raise EstimationError(
            f"the groups cannot be pooled, since even together they are at a limit. {whole.limit_note}"
        )
    if not all(np.isfinite(model.spelling.constraints[name].to_real(whole.params[name])) for name in model.holes):
        raise EstimationError(f"the groups cannot be pooled, since together they give {whole.dist!r}")
    return whole.dist


def _in_words(name: str, population: Population) -> str:
    scale = _SCALES[population.allowed.low, population.allowed.high].format(name)
    if not population.sd:
        return f"{name} is {population.prior(0.0):.4g} in all, since chance explains how they differ in it"
    return f"{scale} has mean {population.mean:.4g} and sd {population.sd:.3g}"


@np.errstate(all="ignore")
def pooled(model: Family, stacks: Stacks, pool: bool | str | Iterable[str]) -> Pooling:
    """The holes that are not pooled vary between the groups too while the priors are learnt."""
    names, start, stacks = _names(model, pool), _ignoring_groups(model, stacks), stacks.shortest(model)
    if len(groups := np.flatnonzero(stacks.supports(model) & (stacks.sizes > 0))) < _FEWEST_GROUPS:
        raise DataError(f"pooling needs at least {_FEWEST_GROUPS} groups that can be fitted")
    if model.holes[1:] and stacks.n[groups].max() <= 1 and not stacks.rows.held:
        raise DataError("with one row in every group, how the groups differ cannot be told from the noise")

    def stacker(which: Array) -> Iterator[tuple[Array, Rows]]:
        for places in by_size(np.arange(len(which)), stacks.sizes[which]):
            yield places, stacks.stack(which[places])

    try:
        found = learn_populations(model, start, groups, stacker, stacks.n[groups].sum(), stacks.resolution)
    except EstimationError as error:
        advice = "" if model.support.whole else "; if values tie, give resolution"
        raise EstimationError(f"the spread of {' and '.join(names)} across groups did not settle{advice}") from error
    return Pooling(
        model.replace(**{name: found[name].prior(found[name].sd) for name in names}),
        model.replace(**{name: found[name].prior(found[name].new_sd) for name in names}),
        [f"The estimates are pooled. Across groups, {'; '.join(_in_words(name, found[name]) for name in names)}."],
    )
