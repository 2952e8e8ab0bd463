"""A fit by L-moments. Nothing in it needs the likelihood to have a maximum."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.weights import is_sampled
from estimand.engine.likelihood import Problem, log_likelihood
from estimand.engine.refit import Refits
from estimand.engine.solution import FamilySolution
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.methods.lmoments.match import LMomentMatch
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Estimator, Fit
from estimand.results.gof import trial
from estimand.results.intervals import REPLICATES, Replicates, critical, failure_notes
from estimand.results.quadratic import WithoutRows
from estimand.results.replicas import redrawing, simulation, size_of, stacks
from estimand.results.result import Part, Question, count
from estimand.results.shown_level import shown_level
from estimand.results.simulated_tests import Trial
from estimand.results.surface import Surface

# Beyond so many observations, Wald's intervals hold their level.
_MOST_CALIBRATED = 5000
# A high level gets enough draws for so many to lie beyond each end, up to a limit.
_FEWEST_BEYOND, _MOST_DRAWS = 10, 100_000


class LMomentFit(WithoutRows, Fit[Family]):
    """Its errors, intervals and test of fit are all those of the L-moment estimator."""

    model: Family
    estimator, at_limit, has_profiles = Estimator.LMOMENTS, False, False
    # Its surface gives only Wald's intervals.
    _has_regular_peak = False

    def __init__(self, match: LMomentMatch) -> None:
        problem, extent = match.problem, match.problem.sample.extent
        self._match, self.model, self.dist = match, problem.model, match.dist
        self.n, self.n_missing, self.weighting = extent.n, extent.missing, problem.sample.weighting

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {name: getattr(self, name) for name in ("weighting", "dist", "column")}
        return _refitted, (self.model, self.fitted_sample), kept

    @property
    def fitted_sample(self) -> Sample:
        return self._match.problem.sample

    @cached_property
    @np.errstate(all="ignore")
    def loglik(self) -> float:  # type: ignore[override]
        return float(log_likelihood(self.dist, Rows(self._match.x, weights=self._match.counts), None))

    @cached_property
    @np.errstate(all="ignore")
    def cov(self) -> Array:
        return self._match.cov(is_sampled(self.weighting))

    @np.errstate(all="ignore")
    def _remarks(self) -> list[str]:
        (low, high), x, counts = self.dist.support_ends(), self._match.x, self._match.counts
        notes = [] if self.model.for_lmoments()[1] is None else ["The L-moments are those of the logarithms."]
        for is_beyond, end, verb, side in ((x < low, low, "starts", "below"), (x > high, high, "ends", "above")):
            if is_beyond.any():
                rows = is_beyond.sum() if counts is None or is_sampled(self.weighting) else counts[is_beyond].sum()
                notes.append(
                    f"The fitted distribution {verb} at {end:.6g}, and the data has {count(rows)} {side} that. "
                    "Do not trust it in that tail."
                )
        return notes

    def _range(self, name: str) -> Constraint:
        return self.model.spelling.constraints[name]

    _parameter_scale = _range

    def _parameter(self, dist: Any, name: str) -> Any:
        return dist.given[name]

    def _with(self, values: dict[str, Any]) -> Family:
        return self.model.filled(self.dist.given | values)

    @property
    def default_method(self) -> str:
        return "calibrated" if self.n <= _MOST_CALIBRATED else "wald"

    def _check_method(self, method: str) -> None:
        if method == "profile":
            raise ValueError('L-moments have no likelihood to profile; leave method out, or fit with method="mle"')

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> Any:
        return self._wald_intervals(level) if method == "wald" else None

    def _as_replicates(self, values: dict[str, Array]) -> Replicates:
        kept = _are_found(values)
        params = {name: own[kept] for name, own in values.items()}
        members = [self.model.filled(dict(zip(params, own, strict=True))) for own in zip(*params.values(), strict=True)]
        return Replicates(members, params, len(kept) - len(members))

    @cached_property
    def _inversions(self) -> dict[int, Replicates]:
        return {}

    def _inverted(self, level: float) -> Replicates:
        size = min(REPLICATES * int(np.ceil(2 * _FEWEST_BEYOND / (1 - level) / REPLICATES)), _MOST_DRAWS)
        if size not in self._inversions:
            found = self._as_replicates(self._match.inverted(size, own_rng()))
            failure_notes(found.failed, size)
            self._inversions[size] = found
        return self._inversions[size]

    def _weighting_effects(self, function: Question) -> Array:
        """The factors by which sampling weights stretch the errors, beyond what the effective number of rows does."""
        plain = LMomentFit(self._match)
        plain.weighting = None
        own, other = (
            np.linalg.norm([np.subtract(*map(function, pair)) for pair in zip(*around[:2], strict=True)], axis=0)
            for around in (self._surface.neighbours(), plain._surface.neighbours())
        )
        return np.nan_to_num(own / other, nan=1.0)

    def _intervals(
        self,
        function: Question,
        levels: Sequence[float],
        method: str,
        scale: Constraint | None,
        surface: Surface,
        sets: Replicates | None,
        draws: Any,
    ) -> tuple[list[Any], list[Any]]:
        if method != "calibrated":
            return super()._intervals(function, levels, method, scale, surface, sets, draws)
        with np.errstate(all="ignore"):
            draws = np.sort(np.array([function(dist) for dist in self._inverted(max(levels)).dists], float), axis=0)
            effects = self._weighting_effects(function) if is_sampled(self.weighting) else 1.0
        lows, highs = (
            [_percentile(draws, special.ndtr(side * critical(level) * effects)) for level in levels] for side in (-1, 1)
        )
        return lows, highs

    def _stacked_refit(self, rows: Rows) -> Refits:
        values = self._match.refitted(Rows(rows.representatives(), weights=rows.weights))
        ok = _are_found(values)
        unknown = np.full(len(ok), np.nan)
        return Refits(self.model.filled({name: own[:, None] for name, own in values.items()}), ok, unknown, unknown)

    def _as_solution(self, problem: Problem, dist: Family) -> FamilySolution:
        return FamilySolution(problem, dist, {})

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        sample, solution = self.fitted_sample, self._as_solution(self._match.problem, self.dist)
        source = redrawing(sample) if resample else simulation(solution, size_of(sample))
        found = [self._match.refitted(rows) for rows in stacks(source, count, rng, "bootstrap")]
        return self._as_replicates({name: np.concatenate([part[name] for part in found]) for name in self._estimated})

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> Trial:
        solution = self._as_solution(self._match.problem, self.dist)
        return trial(solution, statistic, replicates, rng, solver=self._as_solution, refit=self._stacked_refit)

    def _parts(self) -> list[Part]:
        return [self._title(), self._estimate_table(self.confint(shown_level())), *self._closing_parts()]


def _are_found(values: dict[str, Array]) -> Array:
    return ~np.isnan(np.sum([*values.values()], axis=0))


def _percentile(ranked: Array, share: Any) -> Any:
    """Of sorted draws along the first axis, with any that are not numbers last."""
    known = np.count_nonzero(~np.isnan(ranked), axis=0)
    places = np.clip(np.rint(share * (known + 1)).astype(int) - 1, 0, known - 1)
    found = np.take_along_axis(ranked, np.asarray(places)[None], axis=0)[0]
    return found if found.ndim else float(found)


@np.errstate(all="ignore")
def _refitted(model: Family, sample: Sample) -> LMomentFit:
    return LMomentFit(LMomentMatch(Problem(model, sample)))
