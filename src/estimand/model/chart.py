"""Unconstrained coordinates for a model's holes, and its likelihood terms compiled in them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.rows import Kind
from estimand.families import numerical
from estimand.families.base import Spelling
from estimand.families.family import Family
from estimand.model.priors import Prior
from estimand.numerics.derivatives import Differentiator, taylor, total
from estimand.numerics.expression import Expr, Graph, UntraceableError, where
from estimand.numerics.program import Program
from estimand.numerics.types import Array, Value

# The longest first step in a coordinate that is free of units, such as the logarithm of a scale.
_REACH = 1.5

# What NumPy and SciPy raise when handed a traced value that they cannot use.
_TRACING_ERRORS = (UntraceableError, TypeError, ValueError, AttributeError)

_Formula = Callable[[Family, Graph], tuple[list[Expr], Value]]


def log_probability(member: Family, kind: Kind, columns: Sequence[Value], step: Value) -> Value:
    """What each row of this kind adds to the log-likelihood."""
    x = columns[0]
    if kind is Kind.EXACT:
        if not any(p.irregular == "edge" for p in member._declared.values()):
            return member._logpdf(x)
        low, high = member._bounds()
        return where((x >= low) & (x <= high), member._logpdf(x), -np.inf)
    if kind is Kind.ROUNDED:
        return member._log_between(x - step / 2, x + step / 2, step)
    if kind is Kind.BETWEEN:
        return member._log_between(x, columns[1], columns[1] - x)
    return member._log_tails(x)[kind is Kind.ABOVE]


def compiled_for(family: type[Family], trace: Callable[[type[Family]], Program]) -> Program:
    """From the family's own formulas, or if they cannot be traced, from a twin that takes differences of them."""
    with np.errstate(all="ignore"):
        try:
            return trace(family)
        except _TRACING_ERRORS:
            return trace(numerical.opaque(family))


class Chart:
    """One pattern of held and free parameters. The held values are inputs, so its programs serve every fit."""

    def __init__(
        self,
        family: type[Family],
        spelling: Spelling,
        held: tuple[str, ...],
        by_row: tuple[str, ...],
        priors: tuple[tuple[str, Prior], ...],
    ) -> None:
        self.family, self.spelling, self.held, self.by_row, self.priors = family, spelling, held, by_row, dict(priors)
        pinned_down = (set(held) | self.priors.keys()) - set(family._setting_names)
        preferred = family.searched_as
        self.searched = preferred if preferred and pinned_down <= preferred.constraints.keys() else spelling
        self.constraints = {
            name: self.priors[name].constraint if name in self.priors else constraint
            for name, constraint in self.searched.constraints.items()
            if name not in held
        }
        self.estimated = tuple(name for name in spelling.constraints if name not in held)
        self.reach = np.array([_REACH if c.bounded else np.inf for c in self.constraints.values()])
        self._programs: dict[Any, Program] = {}

    def member(self, point: Sequence[Value] | Array, held: Mapping[str, Value], family: Any = None) -> Family:
        """The distribution at these coordinates, in the searched spelling."""
        values = {name: c.from_real(u) for (name, c), u in zip(self.constraints.items(), point, strict=True)}
        return (family or self.family)._trusted({**values, **held}, self.searched)

    def coordinates(self, member: Family) -> Array:
        values = member._spelled(self.searched)
        return np.array([constraint.to_real(values[name]) for name, constraint in self.constraints.items()], float)

    def _compile(self, formula: _Formula, differentiate: Callable[[Value, list[Expr]], list[Value]]) -> Program:
        def trace(family: type[Family]) -> Program:
            graph = Graph()
            point = [graph.input(free=True) for _ in self.constraints]
            held = {name: graph.input(rows=name in self.by_row) for name in self.held}
            inputs, value = formula(self.member(point, held, family), graph)
            return Program([*held.values(), *inputs], point, differentiate(value, point))

        return compiled_for(self.family, trace)

    def term(self, kind: Kind, all_ones: bool, wraps: tuple[Any, ...] = ()) -> Program:
        """A term's sum, gradient and Hessian. Its inputs are the held values, weights, rounding step and columns."""
        if (program := self._programs.get((kind, all_ones, wraps))) is not None:
            return program

        def formula(member: Family, graph: Graph) -> tuple[list[Expr], Value]:
            weights, step = graph.input(rows=True), graph.input()
            if kind is Kind.SUMMARY:
                columns = [graph.input() for _ in range(2 * len(wraps))]
                value = member._mean_logpdf(*(wrap(1.0, *columns[2 * i : 2 * i + 2]) for i, wrap in enumerate(wraps)))
            else:
                columns = [graph.input(rows=True) for _ in range(2 if kind is Kind.BETWEEN else 1)]
                value = log_probability(member, kind, columns, step)
            return [weights, step, *columns], (value, weights)

        def summed(traced: tuple[Value, Expr], point: list[Expr]) -> list[Value]:
            return [total(part, traced[1], all_ones=all_ones) for part in taylor(traced[0], point)]

        return self._programs.setdefault((kind, all_ones, wraps), self._compile(formula, summed))

    @functools.cached_property
    def log_prior(self) -> Program:
        """The free parameters' log prior, gradient and Hessian. It has no Jacobian: the mode is the user's own."""

        def formula(member: Family, graph: Graph) -> tuple[list[Expr], Value]:
            value = 0.0
            for name, prior in self.priors.items():
                dist = prior.dist
                if type(member) is not self.family:
                    dist = numerical.opaque(type(dist))._trusted(dist._given, dist._spelling)
                value = value + dist._logpdf(member._given[name]) - prior.log_mass
            return [], value

        return self._compile(formula, taylor)

    @functools.cached_property
    def jacobian(self) -> Program:
        """The derivatives of the estimated parameters, as the user spelled them, row by row."""

        def slopes(values: list[Value], point: list[Expr]) -> list[Value]:
            along = [Differentiator(coordinate) for coordinate in point]
            return [derive(value) for value in values for derive in along]

        return self._compile(lambda m, graph: ([], [m._spelled(self.spelling)[n] for n in self.estimated]), slopes)


chart: Callable[..., Chart] = functools.lru_cache(maxsize=512)(Chart)
