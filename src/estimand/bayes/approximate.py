"""The posterior of a univariate family with any priors: where none is conjugate."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from estimand.bayes.draws import WeightedDraws
from estimand.bayes.errors import improper
from estimand.bayes.far_tails import can_leave_the_window, check_flat, check_ridges, tail_powers, truncated_weights
from estimand.bayes.grid import NEGLIGIBLE_WEIGHT
from estimand.bayes.numerical import Numerical
from estimand.bayes.reading import read_batch
from estimand.bayes.result import Posterior
from estimand.bayes.space import PriorSpace
from estimand.bayes.target import FamilyTarget
from estimand.data.evidence import starting_points
from estimand.data.rows import Term
from estimand.data.sample import Sample
from estimand.data.sketch import COARSE_ERROR_RATIO
from estimand.engine.checks import check_support, check_total
from estimand.engine.focus import MOST_REFINEMENTS
from estimand.engine.likelihood import UNSEEN_LOGLIK, Problem
from estimand.engine.stacked_likelihood import StackedLikelihood, Terms, merged
from estimand.engine.starts import informed_starts, trial_starts
from estimand.families.family import Family
from estimand.families.tabulated import Averaged, Members
from estimand.model.holes import own_name
from estimand.model.priors import priors_of
from estimand.numerics.peaks import Mode, find_modes
from estimand.numerics.types import Array

_MOST_MEMBERS = 1 << 16
_PRIOR_QUANTILES = np.array([0.001, 0.05, 0.25, 0.5, 0.75, 0.95, 0.999])
# Rows that hold this share of the weight are all of them, but for rounding.
_ALL_ROWS = 1 - 1e-9


class Approximate(Numerical):
    """It keeps the likelihood's terms, never the caller's arrays, and an update integrates them all afresh."""

    def __init__(self, model: Any, prior: Any) -> None:
        super().__init__(model, prior)
        self.terms: Terms = []
        # An exact posterior that had the first of the data.
        self.earlier: Any = None
        self.ends = (np.inf, -np.inf)
        self.guesses: list[dict[str, Any]] = []

    @classmethod
    def after(cls, exact: Any, model: Any, sample: Sample) -> "Approximate":
        found = cls(exact.model, exact.prior)
        if exact.statistics is not None:
            found.earlier, found.n = exact, exact.n
            found.guesses = [{name: exact.params[name].median for name in exact.model.holes}]
        found.n_missing, found.effort = exact.n_missing, exact.effort
        return found._with(model, sample)

    def _absorb(self, data: Any, options: dict[str, Any]) -> Posterior:
        return self._with(*read_batch(self.family, data, options))

    def _integrate_prior(self) -> None:
        self._integrate(self._locate(self._start_values(None)))

    def _with(self, model: Any, sample: Sample) -> "Approximate":
        # A median gives a kinked family's maximum, but is not sufficient for the rest of its likelihood.
        problem = Problem(model, sample, summarised=all(p.irregular != "kink" for p in model.declared.values()))
        check_support(problem)
        found, extent, evidence = type(self)(self.model, self.prior), sample.extent, problem.evidence
        step = problem.lattice.step if problem.lattice else 0.0
        found.n, found.n_missing, found.earlier = self.n + extent.n, self.n_missing + extent.missing, self.earlier
        found.ends = (
            min(self.ends[0], extent.least_upper + step / 2),
            max(self.ends[1], extent.greatest_lower - step / 2),
        )
        found.guesses, found.effort = self.guesses, self.effort

        def own(terms: list[Term]) -> Terms:
            return [(term._replace(held=model.held | term.held), step) for term in terms]

        found.terms = merged(self.terms + own(evidence.terms))
        starts = found._start_values(problem)
        if is_enough := evidence.exact or bool(evidence.coarse):
            target = found._locate(starts)
        if evidence.coarse:
            kinks = [name for name, kind in problem.irregular.items() if kind == "kink"]
            for _ in range(MOST_REFINEMENTS if kinks else 1):
                if kinks:
                    evidence = problem.focused(tuple(float(found.guesses[0][name]) for name in kinks)).evidence
                    found.terms = merged(self.terms + own(evidence.terms))
                    target = found._locate(starts)
                if is_enough := found._agree(own(evidence.terms), own(evidence.coarse or []), target.modes[0]):
                    break
        if not is_enough:
            found.terms = merged(self.terms + own(sample.gathered().terms(problem.lattice)))
            target = found._locate(starts)
        check_total(problem, model.filled({name: np.float64(value) for name, value in found.guesses[0].items()}))
        found._integrate(target)
        return found

    def _agree(self, fine: Terms, coarse: Terms, mode: Mode) -> bool:
        """Whether a sketch of long data is as good as its rows, across the bulk of the posterior."""
        values = self.space.values(mode.point + 2 * np.r_[mode.axes.T, -mode.axes.T])
        error = StackedLikelihood(self.family, fine)(values) - StackedLikelihood(self.family, coarse)(values)
        return not np.any(np.abs(error) > COARSE_ERROR_RATIO * UNSEEN_LOGLIK)

    def _start_values(self, problem: Problem | None) -> dict[str, Array]:
        """The family's own guesses, and the first of them with each parameter moved over its prior and the data."""
        model, priors, guesses = self.family, priors_of(self.family), list(self.guesses)
        constraints, spots = model.spelling.constraints, np.empty(0)
        if problem is not None:
            with suppress(ArithmeticError, ValueError):
                guesses += [start.spelled(model.spelling) for start in informed_starts(problem)]
            usable = [g for g in guesses if all(constraints[n].contains(g[n]) for n in model.holes)]
            if not usable or len(model.holes) < len(constraints):
                with suppress(ArithmeticError, ValueError):
                    guesses += [start.given for start in trial_starts(problem)]
            if not problem.summaries:
                spots = starting_points(problem.sample, -np.inf, np.inf).x
                spots = np.unique(spots)[:: len(spots) // (48 if len(model.holes) == 1 else 8) + 1]
        typical = {n: priors[n].quantile(0.5) if n in priors else constraints[n].from_real(0.0) for n in model.holes}
        if not isinstance(self.prior, str | None):
            typical["mean"] = self.prior.mean
        inside = {name: priors[name].constraint if name in priors else constraints[name] for name in typical}
        guesses = [{n: g[n] if inside[n].low < g[n] < inside[n].high else typical[n] for n in typical} for g in guesses]
        guesses.append(typical)
        for name in typical:
            moves = priors[name].quantile(_PRIOR_QUANTILES) if name in priors else []
            guesses += [guesses[0] | {name: v} for v in (*moves, *(() if constraints[name].bounded else spots))]
        return {name: np.array([guess[name] for guess in guesses], float) for name in typical}

    def _values(self, points: Array) -> dict[str, Array]:
        return self.space.values(points)

    def _target(self, guess: dict[str, Any], starts: dict[str, Array]) -> FamilyTarget:
        """With its peaks. A circle is cut opposite the `guess`."""
        # An edge lies about as far beyond the rows as they are from each other.
        room = max(self.ends[1] - self.ends[0], 0.0) / max(self.n, 1.0)
        self.space: PriorSpace = self._space_about(guess)
        target = FamilyTarget(self.space, self.terms, self.earlier)
        target.modes = self._checked(self._climbed(target, self.space.points(starts, room)))
        return target

    def _space_about(self, guess: Mapping[str, Any]) -> PriorSpace:
        return PriorSpace(self.family, self.prior, self.ends, guess)

    def _climbed(self, target: FamilyTarget, starts: Array) -> list[Mode]:
        return find_modes(target.log_density, starts)

    def _locate(self, starts: dict[str, Array]) -> FamilyTarget:
        target = self._target({name: values[0] for name, values in starts.items()}, starts)
        if self.family.circular:  # the first search has found where its peak is
            target = self._target(self.space.values(target.modes[0].point), starts)
        self.guesses = [self.space.values(mode.point) for mode in target.modes]
        if isinstance(self.prior, str):
            self._check_proper(target)
        return target

    def _check_proper(self, target: FamilyTarget) -> None:
        """Refuse infinite mass that lies beyond a valley, where a grid would not find it."""
        if self.prior == "flat":
            check_flat(target.loglik, target.modes[0], self.space)
        if most := max(truncated_weights(self.family, self.terms)):
            if most > _ALL_ROWS * self.n and can_leave_the_window(self.model, self.prior):
                why = "when every row is truncated, the likelihood levels off as the distribution moves out of view"
                raise improper(why, f"give {' and '.join(self.model.holes)} proper priors")
            check_ridges(target.log_density, target.modes[0], self.space)

    def _integrate(self, target: FamilyTarget) -> None:
        self.params, priors = self._integrated(target).marginals(target, self.family.holes), self.space.priors
        for index, (name, allowed) in enumerate(self.space.ranges.items()):
            if not (name in priors and np.isfinite(priors[name].dist.variance)):
                self.params[name].curve.powers = tail_powers(target.log_density, target.modes[0], index, allowed)

    def _stacked(self, model: Any, points: Array) -> Family:
        """The members at some points, with a column of values for each hole."""
        return model.filled({name: values[:, None] for name, values in self.space.values(points).items()})

    def _predictive(self, model: Any) -> Any:
        if by_row := [own_name(name) for name, value in model.held.items() if np.ndim(value)]:
            raise ValueError(f"{by_row[0]} differs from row to row; choose one with predictive_at({by_row[0]}=...)")

        def averaged(points: Array, weights: Array) -> Averaged:
            return Averaged(Members(self._stacked(model, points), np.log(weights / weights.sum())))

        found = averaged(*self.rule.coarse)
        if isinstance(self.rule, WeightedDraws):
            return found
        # After very few rows a member can be narrower than the grid's step, and the average would be a comb.
        x, kept = found.sample(16, seed=0), self.rule.weights > NEGLIGIBLE_WEIGHT
        finer = averaged(self.rule.points[kept], self.rule.weights[kept])
        is_settled = np.allclose(found.logpdf(x), finer.logpdf(x), rtol=0, atol=UNSEEN_LOGLIK / 2)
        return found if is_settled else averaged(*self.rule.scattered(_MOST_MEMBERS))
