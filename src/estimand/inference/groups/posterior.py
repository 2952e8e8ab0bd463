"""`posterior(..., by=)`: the conjugate pairs from sums over all the groups at once, and the others one by one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from estimand.data.statistics import Centred
from estimand.families.base import Distribution
from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.counts import Geometric
from estimand.families.gamma import Exponential
from estimand.inference.bayes.normal import NormalPosterior
from estimand.inference.bayes.posterior import posterior
from estimand.inference.bayes.rates import BetaPosterior, GammaPosterior, Tally
from estimand.inference.bayes.reading import with_held
from estimand.inference.groups.fit import in_group
from estimand.inference.groups.parts import Parts, Stacks, one_by_one
from estimand.inference.groups.result import Groups
from estimand.inference.groups.tables import PosteriorTable
from estimand.inference.groups.together import is_parametric, supported


def _statistics(model: Any, pair: type, stacks: Stacks) -> Iterator[Any]:
    """Enough of each group's statistics to give its marginals."""
    x, given, n = stacks.rows.x, model._given | stacks.rows.held, stacks.n
    if pair is NormalPosterior:
        rough = np.repeat(stacks.totals(x) / n, stacks.sizes)
        shift = stacks.totals(x - rough) / n
        return map(Centred, n, stacks.totals(x) / n + shift, stacks.totals(np.square(x - rough)) / n - shift * shift)
    if type(model) in (Bernoulli, Binomial):
        events, rest = x, given.get("n", 1.0) - x
    elif type(model) in (Geometric, Exponential) or "shape" in given:
        events, rest = given.get("shape", 1.0), x
    else:
        events, rest = x, given.get("exposure", 1.0)
    return map(Tally, n, stacks.totals(events), stacks.totals(rest))


def _together(model: Any, prior: Any, parts: Parts) -> dict[int, Any]:
    """The posteriors, not yet solved, of the groups that are conjugate and have no bad row."""
    if not is_parametric(model) or parts.options.keys() - {"weights", "exposure"}:
        return {}
    if (exposure := parts.by_row.get("exposure")) is not None:
        model = with_held(model, {"exposure": exposure})
    pair = next((pair for pair in (BetaPosterior, GammaPosterior, NormalPosterior) if pair.suits(model, prior)), None)
    stacks = parts.stacks(model)
    if pair is None or stacks.rows.upper is not None or stacks.rows.held.keys() - {"n", "exposure"}:
        return {}
    good = stacks.sound & stacks.every(supported(model, stacks.rows, None) & (np.abs(stacks.rows.x) < 1e100))
    return {i: pair(model, prior, own) for i, own in enumerate(_statistics(model, pair, stacks)) if good[i]}


def posterior_groups(model: Distribution, data: Any, by: Any, prior: Any, **options: Any) -> Groups:
    parts = Parts(data, by, options)
    grouping, table = parts.grouping, PosteriorTable(len(parts.grouping))
    table["n"][:] = grouping.sizes
    result_of = partial(in_group, partial(posterior, prior=prior), model, parts)
    with np.errstate(all="ignore"):
        unsolved = _together(model, prior, parts)

    def marginals_of(index: int) -> Any:
        if (found := unsolved.get(index)) is None:
            return result_of(index)
        found._solve()
        return found

    errors = one_by_one(range(len(grouping)), marginals_of, table.put_result)
    title = f"The posterior of {type(model).__name__} in"
    groups = Groups(title, grouping.keys, grouping.columns, table.finished(), errors, result_of, grouping.n_missing)
    groups.model = model
    return groups
