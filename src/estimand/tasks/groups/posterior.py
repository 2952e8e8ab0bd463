"""`posterior(..., by=)`: the conjugate pairs from sums over all the groups at once, and the others one by one."""

from functools import partial
from typing import Any

import numpy as np

from estimand.bayes.normal import NormalPosterior
from estimand.bayes.posterior import posterior_given
from estimand.bayes.rates import BetaPosterior, GammaPosterior, Tally
from estimand.bayes.reading import with_held
from estimand.data.statistics import MOMENTS, Centred
from estimand.errors import EstimationError
from estimand.families.base import Distribution
from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.counts import Geometric
from estimand.families.gamma import Exponential
from estimand.model.holes import is_parametric
from estimand.tasks.groups.parts import Split
from estimand.tasks.groups.result import Groups
from estimand.tasks.groups.stacks import Stacks
from estimand.tasks.groups.tables import PosteriorTable


def _statistics(model: Any, pair: type, stacks: Stacks) -> Centred | Tally:
    """Enough of each group's statistics to give its marginals."""
    x, given, n = stacks.rows.x, model.given | stacks.rows.held, stacks.n
    if pair is NormalPosterior:
        return stacks.summary(MOMENTS)
    if type(model) in (Bernoulli, Binomial):
        events, rest = x, given.get("n", 1.0) - x
    elif type(model) in (Geometric, Exponential) or "shape" in given:
        events, rest = given.get("shape", 1.0), x
    else:
        events, rest = x, given.get("exposure", 1.0)
    return Tally(n, stacks.totals(events), stacks.totals(rest), 0 * n)  # type: ignore[arg-type]


@np.errstate(all="ignore")
def _together(model: Any, prior: Any, split: Split, table: PosteriorTable) -> None:
    """Fill in the groups that are conjugate and have no bad row."""
    if not is_parametric(model) or split.options.keys() - {"weights", "exposure"}:
        return
    if (exposure := split.options.get("exposure")) is not None:
        model = with_held(model, {"exposure": exposure})
    pair = next((pair for pair in (BetaPosterior, GammaPosterior, NormalPosterior) if pair.suits(model, prior)), None)
    stacks = split.stacks(model)
    if pair is None or stacks.rows.upper is not None or stacks.rows.held.keys() - {"n", "exposure"}:
        return
    statistics, found = _statistics(model, pair, stacks), pair(model, prior)
    table["n"][:], pending = stacks.n, [np.flatnonzero(stacks.supports(model) & np.isfinite(statistics).all(axis=0))]
    while pending:
        if len(which := pending.pop()) > 1:
            found.statistics = type(statistics)(*(values[which] for values in statistics))  # type: ignore[index]
            try:
                found.solve()
            except EstimationError:  # some are improper
                pending += np.array_split(which, 2)
            else:
                table.put_marginals(which, found.params)


def posterior_of_each(model: Distribution, prior: Any, data: Any, by: Any, options: dict[str, Any]) -> Groups:
    split = Split(data, by, options)
    table = PosteriorTable(model, split.grouping.sizes)
    _together(model, prior, split, table)
    return split.finish(table, partial(split.with_model, partial(posterior_given, prior=prior), model))
