"""A formula's value and first two derivatives, entry by entry."""

import functools
from collections.abc import Callable
from typing import Any

from estimand.engine.programs import TRACING_ERRORS
from estimand.families import numerical
from estimand.families.family import Family
from estimand.model.priors import Prior
from estimand.numerics.derivatives import taylor
from estimand.numerics.expression import Graph
from estimand.numerics.program import Program
from estimand.numerics.types import Value

Slopes = Callable[..., list[Value]]


@functools.lru_cache(maxsize=64)
def slopes_of(formula: Callable[..., Value], others: int = 0) -> Slopes:
    """The derivatives are in the first argument, which `others` more follow."""
    graph = Graph()
    variable, fixed = graph.input(free=True), [graph.input() for _ in range(others)]
    program = Program(fixed, [variable], taylor(formula(variable, *fixed), [variable]))
    return lambda x, *rest: program.bind(*rest)([x])


@functools.lru_cache(maxsize=64)
def log_density_program(family: type[Family], spelling: Any, names: tuple[str, ...], order: int) -> Program:
    """A log density and so many derivatives, with a column of values for each of the parameters that it `names`."""
    graph = Graph()
    x, given = graph.input(free=True, rows=True), {name: graph.input(rows=True) for name in names}
    value = family.unchecked(given, spelling).unchecked_logpdf(x)
    return Program([*given.values()], [x], taylor(value, [x])[: 1 + order])


@functools.lru_cache(maxsize=64)
def prior_slopes(prior: Prior) -> Slopes:
    """Of a prior's log density, up to a constant and within its range."""
    dist = prior.dist
    try:
        return slopes_of(dist.unchecked_logpdf)
    except TRACING_ERRORS:
        return slopes_of(numerical.opaque(type(dist)).unchecked(dist.given, dist.spelling).unchecked_logpdf)
