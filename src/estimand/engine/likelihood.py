"""A model's log-likelihood on a sample, with its derivatives."""

import copy
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from estimand.data.evidence import Evidence, evidence, starting_points, summarise, summary_terms
from estimand.data.fold import SMALL_BLOCK
from estimand.data.rows import COUNTS, Kind, Lattice, Rows, Term
from estimand.data.sample import Sample
from estimand.data.sketch import COARSE_ERROR_RATIO, UNFOCUSED, Focus, counted
from estimand.engine.cells import Summand, above_zero, by_density, by_tails, is_fine
from estimand.engine.programs import log_probability, programs_for
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.model.priors import priors_of
from estimand.numerics.derivatives import dot
from estimand.numerics.newton import covariance
from estimand.numerics.solution import Solution, Taylor
from estimand.numerics.types import Array, Value

# An approximation is used only where it cannot be seen.
UNSEEN_LOGLIK = 0.01
UNSEEN_STDERRS = 0.001


class Problem:
    """A model and a sample, and the form in which the one will see the other."""

    def __init__(self, model: Family, sample: Sample, *, summarised: bool = True) -> None:
        model.require_settings()
        self.model, self.sample = model, sample
        self.focus = Focus(cuts=model.known_jumps() or ()) if model.has_jumps else UNFOCUSED
        self.lattice = COUNTS if model.support.whole else sample.lattice
        self.priors = priors_of(model) if any(model.given[n] for n in model.holes) else {}
        # The values of sufficient statistics, where they describe this sample.
        self.summaries: list[Any] = []
        self.statistics = (
            model.sufficient_statistics() if summarised and sample.plain and self.lattice in (None, COUNTS) else ()
        )
        if self.statistics and (self.priors or sample.source.window) and "kink" in self.irregular.values():
            self.statistics = ()
        if self.statistics:
            self.summaries = summarise(sample, self.statistics)

    @cached_property
    def irregular(self) -> dict[str, str]:
        declared = self.model.declared
        return {name: kind for name in self.model.holes if name in declared and (kind := declared[name].irregular)}

    @cached_property
    def evidence(self) -> Evidence:
        if self.statistics and self.model.states_mean_logpdf():
            return Evidence(self.stacked_terms(self.sample.source, self.summaries))
        found = evidence(self.sample, self.lattice, self.focus)
        return found._replace(coarse=None) if self.lattice is None and self.model.known_jumps() is None else found

    @cached_property
    def is_finely_rounded(self) -> bool:
        """Whether a smooth density is likely to stand in for the intervals. A held component may hide within one."""
        model, sample = self.model, self.sample
        is_rough = model.has_jumps or model.circular or model.has_mass_at_zero or "kink" in self.irregular.values()
        if is_rough or (model.is_mixed and model.held) or sample.source.held or not sample.resolution:
            return False
        return is_fine(sample.resolution, self.spread, self.n)

    def focused(self, places: tuple[float, ...]) -> "Problem":
        """The same problem, with a sketch that is finer around these places."""
        twin = copy.copy(self)
        twin.focus = self.focus._replace(places=places)
        twin.evidence = evidence(self.sample, self.lattice, twin.focus)
        return twin

    def on_rows(self) -> "Problem":
        """The same problem, with a sketch that only starts the searches."""
        twin = copy.copy(self)
        twin.evidence = Evidence(self.evidence.terms, exact=False)
        return twin

    def stacked_terms(self, rows: Rows, summaries: list[Any]) -> list[Term]:
        """The terms of other data sets of the same form, given the values of their statistics."""
        if summaries and self.model.states_mean_logpdf():
            return summary_terms(summaries, rows.window, self.lattice)
        return rows.terms(self.lattice)

    def allowed(self, name: str) -> Constraint:
        """The range of a hole, which its prior may narrow."""
        return self.priors[name].constraint if name in self.priors else self.model.spelling.constraints[name]

    @property
    def n(self) -> float:
        return self.sample.extent.n

    @property
    def is_complete(self) -> bool:
        """Whether every value was seen exactly, with nothing cut off."""
        return (
            self.sample.plain and self.sample.source.window is None and (self.lattice is None or self.lattice.discrete)
        )

    @property
    def spread(self) -> float:
        """A robust standard deviation of the values, which gives probes of a density their unit."""
        return starting_points(self.sample, -np.inf, np.inf).robust[1]


class Likelihood:
    """The log-likelihood plus any log prior, over the holes that are not `pinned`, in unconstrained coordinates."""

    def __init__(
        self, problem: Problem, pinned: Mapping[str, Value] | None = None, like: "Likelihood | None" = None
    ) -> None:
        """`like` lends the coordinates of another likelihood, whose priors may narrow them, but not those priors."""
        self.problem, self.pinned = problem, dict(pinned or {})
        model = problem.model
        self.held = model.held | self.pinned
        priors = tuple(item for item in (like or self).problem.priors.items() if item[0] not in self.pinned)
        by_row = tuple(problem.sample.source.held)
        self.programs = programs_for(type(model), model.spelling, tuple(self.held), by_row, priors)
        self.chart, self.size = self.programs.chart, self.programs.chart.size
        self.step = np.float64(problem.lattice.step if problem.lattice else 0.0)
        self._priors = [self.programs.log_prior.bind(*self.held.values())] if priors and not like else []
        self._pinned_prior = sum(problem.priors[n].logpdf(v) for n, v in self.pinned.items() if n in problem.priors)

    def member(self, point: Array) -> Family:
        return self.programs.member(point, self.held)

    def point_of(self, member: Family) -> Array:
        return self.programs.point_of(member)

    def points_of(self, members: Family, count: int) -> Array:
        """A row for each of so many members, whose parameters are columns."""
        values, points = members.spelled(self.programs.searched), np.empty((count, self.size))
        for index, (name, constraint) in enumerate(self.chart.holes.items()):
            points[:, index : index + 1] = constraint.to_real(values[name])
        return points

    def dist(self, point: Array) -> Family:
        """The distribution at `point`, spelled as the model is."""
        return self.problem.model.filled(self.member(point).spelled(self.programs.spelling) | self.pinned)

    def bind(self, terms: list[Term]) -> list[Summand]:
        return [self._summand(term) for term in terms]

    def _summand(self, term: Term) -> Summand:
        if term.kind is Kind.ROUNDED and self.problem.is_finely_rounded:
            logs_at = partial(self.programs.log_densities.bind, *self.held.values())
            return by_density(term, self.step, self._unapproximated, logs_at)
        return self._unapproximated(term)

    def _unapproximated(self, term: Term) -> Summand:
        model, x = self.problem.model, term.columns[0]
        is_single = term.kind in (Kind.ROUNDED, Kind.BETWEEN) and term.weights.ndim == x.ndim == 1 and not term.held
        if is_single and type(model).log_between is Family.log_between:
            half, traced = self.step / 2, cache(partial(self._traced, term))
            low, high = (x - half, x + half) if term.kind is Kind.ROUNDED else (model.just_below(x), term.columns[1])
            tails_at = partial(self.programs.smaller_tails.bind, *self.held.values())
            return by_tails(low, high, term.weights, tails_at, lambda point: traced()(point))
        is_one_tail = term.kind is Kind.ABOVE and term.weights.shape == x.shape == (1,)
        if is_one_tail and model.has_costly_tail_from_zero and x[0] == 0:
            mass = self._traced(term._replace(kind=Kind.EXACT, weights=np.ones(1), all_ones=False))
            return partial(above_zero, mass, term.weights[0], self._traced(term))
        return self._traced(term)

    def _traced(self, term: Term) -> Summand:
        wraps = tuple(s.wrap for s in self.problem.statistics) if term.kind is Kind.SUMMARY else ()
        program = self.programs.term(term.kind, term.all_ones, wraps)
        return program.bind(*(self.held | term.held).values(), term.weights, self.step, *term.columns)

    def _sum(self, parts: list[Summand], point: Array) -> Array:
        if len(parts) == 1:
            return np.array(parts[0](point))
        return np.add.reduce([part(point) for part in parts]) if parts else np.zeros(1 + self.size + self.size**2)

    def _split(self, flat: Array) -> Taylor:
        size = self.size
        return flat[0] + self._pinned_prior, flat[1 : size + 1], flat[size + 1 :].reshape(size, size)

    @cached_property
    def _parts(self) -> list[Summand]:
        return self.bind(self.problem.evidence.terms) + self._priors

    def __call__(self, point: Array) -> Taylor:
        """From the compact evidence, which for long data may be an approximation."""
        return self._split(self._sum(self._parts, point))

    def exact(self, point: Array) -> Taylor:
        """From every row."""
        problem = self.problem
        if problem.evidence.exact:
            return self(point)
        flat = counted(problem.sample).fold(
            lambda rows: self._sum(self.bind(rows.terms(problem.lattice)), point), operator.add, SMALL_BLOCK
        )
        return self._split(flat + self._sum(self._priors, point))

    def is_close(self, point: Array) -> bool:
        """Whether the compact evidence and the rows have the same maximum here, as far as anyone could see."""
        found = self.problem.evidence
        if found.coarse is None:
            return found.exact
        fine = self(point)
        value, gradient, hessian = self._sketch_error(point, fine)
        return bool(abs(value) <= UNSEEN_LOGLIK and _shift(gradient, hessian, fine[2]) <= UNSEEN_STDERRS)

    def sketch_error(self, point: Array) -> Taylor:
        """About how far a sketch's likelihood is from that of the rows, to judge by the coarse sketch."""
        return self._sketch_error(point, self(point))

    def _sketch_error(self, point: Array, fine: Taylor) -> Taylor:
        rough = self._split(self._sum(self.bind(self.problem.evidence.coarse or []) + self._priors, point))
        value, gradient, hessian = ((own - other) / COARSE_ERROR_RATIO for own, other in zip(fine, rough, strict=True))
        return value, gradient, hessian

    def log_probabilities(self, member: Family, term: Term) -> Array:
        """Of each of a term's rows."""
        return _log_probabilities(member, term, self.step)

    def shift_between(self, first: Rows, second: Rows, top: Solution[Any]) -> float:
        """How far apart the estimates or intervals from two versions of the data are, in standard errors."""
        flat = [self._sum(self.bind(rows.terms(self.problem.lattice)), top.point) for rows in (first, second)]
        return _shift(*self._split(flat[0] - flat[1])[1:], top.hessian)

    def stacked(self, terms: list[Term]) -> Callable[[Array], Taylor]:
        """The same function for terms that stack several data sets, at one point for each."""
        parts, size = self.bind(terms) + self._priors, self.size

        def evaluate(points: Array) -> Taylor:
            flat = np.zeros((1 + size + size * size, len(points), 1))
            for part in parts:
                for row, value in zip(flat, part(list(points.T[..., None])), strict=True):
                    row += value
            flat = flat[..., 0].T
            return (
                flat[:, 0] + self._pinned_prior,
                flat[:, 1 : size + 1],
                flat[:, size + 1 :].reshape(len(points), size, size),
            )

        return evaluate


def _shift(gradient: Array, curvature: Array, hessian: Array) -> float:
    """In standard errors, how far errors in a gradient and a curvature move the maximum, or a 95% interval's ends."""
    cov = covariance(hessian)
    relative = cov @ curvature
    return float(np.sqrt(np.maximum(abs(gradient @ cov @ gradient), abs(np.trace(relative @ relative)))))


def with_row_values(dist: Family, held: Mapping[str, Array]) -> Family:
    """`dist` with its row-by-row parameters replaced by those of some rows."""
    return dist.unchecked({**dist.given, **held}, dist.spelling) if held else dist


def _log_probabilities(dist: Family, term: Term, step: Value) -> Array:
    member = with_row_values(dist, term.held)
    if term.kind is Kind.EXACT:
        return member.logpdf_anywhere(term.columns[0])
    return log_probability(member, term.kind, term.columns, step)


def row_log_likelihoods(dist: Family, rows: Rows, lattice: Lattice | None) -> Array:
    """What one observation from each row adds to the log-likelihood. A column of members gives a row for each."""
    # Each term then carries the numbers of its rows, and truncation has one for every row.
    numbered, logs = (
        replace(rows, weights=None, held=rows.held | {"": np.arange(len(rows))}),
        np.zeros((*dist.batch_shape[:-1], len(rows))),
    )
    for term in numbered.terms(lattice):
        held, step = dict(term.held), np.float64(lattice.step if lattice else 0)
        numbers = held.pop("")
        logs[..., numbers] += term.weights * _log_probabilities(dist, term._replace(held=held), step)
    return logs


def log_likelihood(dist: Family, rows: Rows, lattice: Lattice | None) -> Value:
    """Of any distribution on any rows, without derivatives. Stacked data sets give a column."""
    total = 0.0
    for term in rows.terms(lattice):
        logs = _log_probabilities(dist, term, np.float64(lattice.step if lattice else 0))
        total = total + dot(np.where(term.weights == 0, 0.0, logs), term.weights)
    return total
