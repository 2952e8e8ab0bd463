"""A mixture of regressions starts from the optima that the search for any mixture finds on some of its rows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from estimand.data.design import Design
from estimand.families.family import Family
from estimand.methods.mixture.multistart import Multistart
from estimand.methods.mixture.rivals import with_rivals
from estimand.methods.mixture.search import MOST_FINISHED
from estimand.methods.regression.basis import Basis, choose
from estimand.methods.regression.mixture_space import HoleLine, RegressionMixtureSpace
from estimand.methods.regression.model import Form, RegressionModel
from estimand.methods.regression.response import Response
from estimand.methods.regression.search import spaced_rows
from estimand.methods.regression.starts import Guess, Guesser, guessers, main_unit, other_guesses, start_at
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Value

# The search takes this many rows, or so many for each coefficient.
_FEWEST_SEARCHED, _ROWS_PER_COEFFICIENT = 1000, 40
# While a component is in doubt it takes this many times more, up to the second number.
_GROWTH, _MOST_SEARCHED = 4, 16_000
# Beyond these log odds, their derivatives would overflow.
_REMOTE_ODDS = 100.0


def _alone(design: Design, rows: Response, part: Family, form: Form, has_main: bool) -> dict[str, Value]:
    """A component's predictors, from the usual start of its own regression on all the rows."""
    if not has_main:
        values = other_guesses(form, rows.representatives, rows, False)
        return {name: link.forward(np.float64(values[name])) for name, link in form.links.items()}
    model, basis = (
        RegressionModel.of(part.replace(**dict.fromkeys(part.holes)), form.link.name),
        choose(design, rows.weight),
    )
    guess = next(guessers(model))[0](model, basis, rows)
    others = {name: form.links[name].forward(np.float64(guess.others[name])) for name in form.mains[1:]}
    return {form.centre: basis.predictor(guess.mains[0]), **others}


def _order(space: RegressionMixtureSpace, point: Array) -> list[int]:
    """Components that the model does not tell apart are put in the order of their mean predictors."""
    mixture: Any = space.model.spelled
    slots, order = space.model.form.family.slots, list(range(space.k))
    weights = mixture.weights if isinstance(mixture.weights, np.ndarray) else getattr(mixture.weights, "alpha", None)

    def kind(j: int) -> Any:
        links = [space.links[slots[j].flat(name)].name for name in mixture.components[j].holes]
        return mixture.components[j], links, None if weights is None else weights[j]

    def level(j: int) -> float:
        lines = (
            space.lines[name]
            for name in map(slots[j].flat, mixture.components[j].holes)
            if name in space.model.form.mains
        )
        return sum(float(line.basis.times(point[line.places]).mean()) for line in lines)

    for j in range(space.k):
        places = [i for i in range(space.k) if kind(i) == kind(j)]
        order[j] = sorted(places, key=level)[places.index(j)]
    return order


def _guess(
    space: RegressionMixtureSpace, point: Array, model: RegressionModel, basis: Basis, response: Response
) -> Guess:
    order, flat, parts = _order(space, point), model.form.family, model.spelled.components  # type: ignore[attr-defined]

    def eta(line: HoleLine, design: Design | None) -> Value:
        coefficients = line.basis.back @ point[line.places]
        return coefficients[0] if design is None else design.times(coefficients)

    def value(name: str, design: Design | None = None) -> Value:
        if name in found_as:
            return space.links[found_as[name]].inverse(eta(space.lines[found_as[name]], design))
        logs = np.array(np.broadcast_arrays(*(eta(line, design) for line in space.odds), 0.0))[order]
        return flat.weight_values(np.exp(np.maximum(logs - logs.max(axis=0), -_REMOTE_ODDS)))[name]

    found_as = {
        flat.slots[j].flat(name): flat.slots[i].flat(name) for j, i in enumerate(order) for name in parts[j].holes
    }
    mains = [
        basis.project(eta(space.lines[found_as[name]], basis.design), response.weight) for name in model.form.mains
    ]
    others: dict[str, Value | Callable[[Design], Value]] = {n: functools.partial(value, n) for n in model.form.varying}
    for name in model.form.constants:
        prior, others[name] = model.form.priors.get(name), value(name)
        if prior is not None:
            others[name] = np.clip(value(name), *prior.quantile(np.array([0.001, 0.999])))
    return Guess(mains, others, main_unit(model, response))


def _search(
    model: RegressionModel, designs: Sequence[Design], response: Response
) -> tuple[RegressionMixtureSpace, list[tuple[Array, bool]]]:
    """The best optima, each with whether it might be the best on all the rows."""
    length, rng = len(response.y), own_rng()
    size = max(_FEWEST_SEARCHED, _ROWS_PER_COEFFICIENT * len(model.form.mains) * sum(len(own.names) for own in designs))
    while True:
        rows = np.arange(length) if (is_whole := length <= 2 * size) else spaced_rows(length, size)
        some, own = response.take(rows), [design.take(rows) for design in designs]
        space = RegressionMixtureSpace(model, own, some, functools.partial(_alone, own[0], some))
        can_grow = not is_whole and size * _GROWTH <= _MOST_SEARCHED
        with one_blas_thread():
            search = Multistart(space, space.cloud(), rng, is_whole)
            found = search.run(may_give_up=can_grow)
            if not (can_grow and (not found or search.is_doubtful())):
                break
        size *= _GROWTH
    ranked = enumerate(found[: 2 * MOST_FINISHED])
    return space, [(own.point, rank < MOST_FINISHED and search.is_close(own, is_whole)) for rank, own in ranked]


def rival_estimates(
    model: RegressionModel, designs: Sequence[Design], response: Response
) -> Iterator[dict[str, float]]:
    """At each optimum that a posterior may have mass at, the coefficients and the constants by name."""
    space, optima = _search(model, designs, response)
    for point in with_rivals(space, space.cloud(), optima[0][0]) if optima else ():
        objective, start, *_ = start_at(functools.partial(_guess, space, point), model, None, designs, response)
        size, predictors = len(start) - len(model.form.constants), objective.predictors
        coefficients = dict(zip(predictors.names[:size], predictors.shown(start)[:size], strict=True))
        yield coefficients | model.form.constants_at(start[size:])


def starts_for(model: RegressionModel, designs: Sequence[Design], response: Response) -> Iterator[tuple[Guesser, bool]]:
    """`guessers`, after those that a mixture searches for."""
    if model.form.is_mixed:
        space, optima = _search(model, designs, response)
        yield from ((functools.partial(_guess, space, point), is_close) for point, is_close in optima)
    yield from guessers(model)
