"""Find the best parameters: look for peaks on a cheap likelihood, then climb them on ever fuller ones."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from estimand.engine.search import Search, height
from estimand.errors import EstimationError, NoEstimateError
from estimand.methods.kriging.exact import CompositeLikelihood, Exact
from estimand.methods.kriging.kernels import Spherical
from estimand.methods.kriging.likelihood import KrigingLikelihood
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.sites import Sites
from estimand.methods.kriging.solution import AT_BOUND, KrigingSolution, last_step, not_converged
from estimand.methods.kriging.solvers import SolverChoice
from estimand.methods.kriging.starts import Scales
from estimand.methods.kriging.steps import HIDDEN_GAIN, LEVEL, Ascent, Box, Score
from estimand.numerics.solution import Outcome
from estimand.numerics.types import Array

# Up to this many sites, starts are tried on all of them.
_FEW_SITES = 320
# Gains in log-likelihood at which to stop climbing. One more step follows the last climb.
_ROUGH, _APPROXIMATE, _PRECISE, _POLISHED = 1e-2, 1e-2, 1e-4, 1e-7
# A peak this far below the best on a cheap likelihood is given up, and a best this close to no pattern is doubted.
_MARGIN = 8.0
# Neighbours are found again if the shape of the metric changes by this much, in logarithms.
_RESHAPED = 0.4
# In logarithms, how near a climb comes to a known peak or to a kink of a prior when it is there.
_SAME_PLACE, _AT_KINK = 0.1, 1e-2

# It is told of each step.
Advance = Callable[[float], object]
# With more free parameters, the likelihood tends to have several peaks.
_FEW_PARAMETERS = 3
# A climb may gain this many times what its next step promises, and is dropped if it would still be this far behind.
_MOST_UNDERSTATED, _FAR_BEHIND = 20.0, 3 * _MARGIN
# Rough climbs whose heights differ by less have found the same peak.
_SAME_HEIGHT = 3 * _ROUGH
# An optimum that the pilot puts this far below its own shows that the pilot was misleading.
_PILOT_DISAGREES = 5 * _MARGIN
# A stage on some of the sites pays only if there are this many times more of them.
_LEAST_THINNING = 3
# A period's relative change that calls for new neighbours: over many cycles, it shifts the phase.
_NEW_PERIOD = 1e-4
# In logarithms, spreads this close differ by less than half a step of the grid.
_ALIKE = 0.35


class _PeakSearch(Search[Array, KrigingSolution]):
    """For the peaks of one likelihood. A climb ends once it has less than `tolerance` to gain."""

    def __init__(self, likelihood: KrigingLikelihood, scales: Scales, tolerance: float, advance: Advance) -> None:
        super().__init__()
        self.likelihood, self.scales, self.tolerance, self.advance = likelihood, scales, tolerance, advance
        self.model, self.sites = likelihood.model, likelihood.sites

    def _grid_peaks(self, scales: Scales) -> list[Array]:
        model = self.model
        is_multimodal = (
            len(model.leaves) > 1 or len(model.free) > _FEW_PARAMETERS or isinstance(model.kernel, Spherical)
        )
        return scales.starts(lambda point: self.likelihood(point, slopes=False))[: 8 if is_multimodal else 4]

    def _best_of(self, points: list[Array], count: int) -> list[Array]:
        scores = [self.likelihood(self.scales.box.clip(point), slopes=False) for point in points]
        return [score.point for score in sorted(scores, key=height, reverse=True)[:count]]

    @property
    def best(self) -> KrigingSolution:
        """So far."""
        if not self.ends:
            raise self.failure(None)
        return max(self.ends, key=height)

    def _is_outgrown(self, score: Score) -> bool:
        """Whether a climb should stop here, and be left to another solver."""
        return False

    def climb(self, start: Array) -> KrigingSolution | None:
        """None if it heads for a peak that is known, or cannot catch up with one."""
        abandoned = False

        def cannot_win(score: Score, step: Array, gain: float) -> bool:
            nonlocal abandoned
            self.advance(1)
            for known in (end for end in self.ends if end.value > score.value):
                same = (
                    np.abs(score.point + step - known.point).max() < _SAME_PLACE
                    and known.value - score.value < 2 * gain
                )
                abandoned |= same or score.value + _MOST_UNDERSTATED * gain + _FAR_BEHIND < known.value
            return abandoned or self._is_outgrown(score)

        def climbed(start: Array, box: Box) -> KrigingSolution | None:
            outcome = (ascent := Ascent(self.likelihood, box, self.tolerance, cannot_win)).climb(start)
            return None if outcome is Outcome.INFEASIBLE else KrigingSolution.of_climb(self.likelihood, ascent, outcome)

        end = climbed(start, self.scales.box)
        if end and not abandoned and (box := self._at_kinks(end.point)) is not None:
            held = climbed(end.point, box)
            end = held if held and held.value >= end.value - self.tolerance else end
        return None if abandoned or end is None or self._is_degenerate(end) else end

    def _is_degenerate(self, end: KrigingSolution) -> bool:
        """Whether a prior whose density is infinite at 0 has pulled a parameter all the way there."""
        open_ended = [bool(slot.prior) and slot.range.low == 0 and not slot.is_angle for slot in self.model.holes]
        return bool(np.any(open_ended & (end.point < self.scales.box.low + AT_BOUND) & (end.gradient < -LEVEL)))

    def _at_kinks(self, point: Array) -> Box | None:
        """A box that holds each parameter which has stalled on a corner of its prior."""
        low, high, powers = map(np.copy, self.scales.box)
        for i, slot in enumerate(self.model.holes):
            for kink in slot.prior.kinks if slot.prior else ():
                if (kink > 0 or slot.is_angle) and abs(slot.coordinate(kink) - point[i]) < _AT_KINK:
                    low[i] = high[i] = slot.coordinate(kink)
        return Box(low, high, powers) if (low == high).any() else None

    def maxima(self) -> list[KrigingSolution]:
        """The distinct peaks that are in the running, best first. Only the last climb of all has to converge."""
        found = sorted(self.ends, key=height, reverse=True)
        values = np.array([end.value for end in found])
        wanted = (values > values.max(initial=-np.inf) - _MARGIN) & (np.diff(values, prepend=np.inf) < -_SAME_HEIGHT)
        return [end for end, keep in zip(found, wanted, strict=True) if keep][:3]

    def failure(self, furthest: KrigingSolution | None) -> Exception:
        return NoEstimateError(
            "no start leads to a regular maximum; check the held values, and avoid priors that are infinite at 0"
        )


class _Refinement(_PeakSearch):
    """Climbs the peaks of an earlier search on a fuller likelihood."""

    def __init__(
        self, earlier: _PeakSearch, likelihood: KrigingLikelihood, tolerance: float, choice: SolverChoice
    ) -> None:
        super().__init__(likelihood, earlier.scales, tolerance, earlier.advance)
        self._choice = choice
        self._peaks = [peak.point + peak.step for peak in earlier.maxima()]
        self._pilot = earlier if isinstance(earlier, PilotSearch) else None

    def _is_outgrown(self, score: Score) -> bool:
        leads = all(end.value < score.value for end in self.ends)
        return leads and self._choice.is_outgrown(self.model, self.model.values(score.point))

    def starts(self) -> Iterator[Array]:
        pilot = self._pilot
        yield from self._grid_peaks(self.scales)[:3] if pilot and pilot.is_doubtful else self._peaks
        if pilot:
            # The pilot can be a poor guide: it misses bumps, and it can miss a jump or an outlier.
            point = self.best.point
            yield from self._best_of(self.scales.along_ridges(point), 3)
            if not pilot.is_small and pilot.best.value - pilot.likelihood(point, slopes=False).value > _PILOT_DISAGREES:
                yield from self._grid_peaks(self.scales)[:3]


class PilotSearch(_PeakSearch):
    """On all of a few sites, or on patches of many."""

    def __init__(self, model: CovarianceModel, sites: Sites, restricted: bool, advance: Advance) -> None:
        patch, self.restricted = sites.patch, restricted
        self.is_small = len(patch) <= _FEW_SITES
        solver = Exact(model, patch, restricted) if self.is_small else CompositeLikelihood(model, patch, sites.spreads)
        likelihood = KrigingLikelihood(model, sites, solver, restricted and self.is_small)
        super().__init__(likelihood, Scales(model, sites), _ROUGH, advance)

    @cached_property
    def first_starts(self) -> list[Array]:
        return self._grid_peaks(self.scales)

    def starts(self) -> Iterator[Array]:
        scales = self.scales
        yield from self.first_starts
        yield from self._best_of(scales.lone_inputs(), 1)
        yield from self._best_of(scales.revived(self.best.point), 3)
        # Once some inputs turn out to matter little, the sites are closer in the others, and finer patterns can show.
        if (finer := scales.reshaped(self.best.point)) is not None:
            yield from self._grid_peaks(finer)[:3]
        for longer in scales.overtones(self.best.point):
            yield from self._grid_peaks(longer)[:3]

    @cached_property
    def is_doubtful(self) -> bool:
        """If it saw next to nothing, its peaks are noise, and the starts are tried again on more data."""
        return not self.is_small and self.likelihood.gain_over_noise(self.best.value) < _MARGIN

    def _stages(self, neighbours: int | None) -> list[tuple[int | None, float]]:
        """How many conditionals each climb sees (None for everything), and its tolerance."""
        if neighbours is None:
            return [(None, _POLISHED if self.is_small else _PRECISE)]
        thinned = [(rows, _ROUGH) for rows in (4_000, 60_000) if _LEAST_THINNING * rows < len(self.sites.patch)]
        return [*thinned, (None, _APPROXIMATE)]

    def _reshaped(self, before: Array, after: Array) -> bool:
        """Whether other neighbours are now nearest."""
        probes, spreads = self.scales.probes, self.sites.spreads
        old, new = (self.model.embed(probes, values, spreads).std(axis=0) for values in (before, after))
        # An input that counts for little before and after cannot change the neighbours.
        old, new = (np.log(np.maximum(sizes / sizes.max(), 1e-2)) for sizes in (old, new))
        periods = np.array([slot.parameter == "period" for slot in self.model.slots])
        angles = np.flatnonzero([slot.is_angle for slot in self.model.slots])
        ratios = after[angles - 1]
        if np.any(np.abs(np.sin(np.radians(after - before)[angles])) * (1 / ratios - ratios) > _RESHAPED):
            return True
        return bool(np.ptp(new - old) > _RESHAPED or np.any(np.abs(after[periods] / before[periods] - 1) > _NEW_PERIOD))

    def finish(self, choice: SolverChoice) -> KrigingSolution:
        """Once solved, climb its peaks on all the data."""
        model, scales, refits = self.model, self.scales, 0
        metric = model.values(scales.point((0,) * len(scales.options)) if self.is_doubtful else self.best.point)
        choice = choice.at(model, self.sites, metric)
        solver, stages = choice.solver(model, self.sites, metric, self.restricted), self._stages(choice.neighbours)
        search: _PeakSearch = self
        while stages:
            rows, tolerance = stages[0]
            level = solver if rows is None else solver.thinned(rows)  # type: ignore[union-attr]
            likelihood = KrigingLikelihood(model, self.sites, level, self.restricted and rows is None)
            search = _Refinement(search, likelihood, tolerance, choice)
            values = model.values(search.solve().point)
            if choice.is_outgrown(model, values):
                return self.finish(choice.at(model, self.sites, values))
            if not solver.is_exact and refits < 2 and self._reshaped(metric, values):
                metric, solver, refits = values, choice.solver(model, self.sites, values), refits + 1
            else:
                stages.pop(0)
        return _settled(search.best, scales.box)


class PerInputSearch(PilotSearch):
    """Where the inputs are spread alike, its grid is the one that a search with one lengthscale has scored already.

    It climbs from that grid's peaks. From the other's maxima, it would miss fine patterns in a single input.
    """

    def __init__(self, model: CovarianceModel, simpler: PilotSearch) -> None:
        super().__init__(model, simpler.sites, simpler.restricted, simpler.advance)
        if np.ptp(np.log(self.sites.spreads)) < _ALIKE:
            repeats = [1, len(self.sites.spreads), 1]
            self.first_starts = [model.point(simpler.model.values(own).repeat(repeats)) for own in simpler.first_starts]


class DirectionSearch(PilotSearch):
    """Goes on from the peak of a lone kernel without a direction, which is much cheaper than starting afresh."""

    def __init__(self, model: CovarianceModel, simpler: PilotSearch) -> None:
        super().__init__(model, simpler.sites, simpler.restricted, simpler.advance)
        self._start = self._best_of(self.scales.directed(simpler.model, simpler.best.point), 1)[0]
        # A direction that clearly pays gains something at the nearest of those tried.
        self.is_promising = self.likelihood(self._start, slopes=False).value > simpler.best.value - _SAME_HEIGHT

    def starts(self) -> Iterator[Array]:
        yield self._start


def _settled(end: KrigingSolution, box: Box) -> KrigingSolution:
    likelihood, information = end.objective, -end.hessian
    model, sites = likelihood.model, likelihood.sites
    if not end.converged:
        raise not_converged(model, end.point)
    score = Score(end.point, end.value, end.gradient, information)
    point, level = last_step(model, box, score, end.step, may_vanish=len(sites.patch) == len(sites.site))

    def estimate_at(point: Array) -> KrigingSolution:
        values = model.values(model.turned_near(point))
        return KrigingSolution.of_estimate(likelihood, values, likelihood.summary(values), information, level)

    # With no noise, the likelihood of a smooth kernel is itself rough with rounding.
    slack = HIDDEN_GAIN if point[-1] == -np.inf else _POLISHED
    found = estimate_at(point)
    return found if found.value >= end.value - slack else estimate_at(end.point)


def solve_process(
    model: CovarianceModel, sites: Sites, restricted: bool, choice: SolverChoice, advance: Advance = bool
) -> KrigingSolution:
    if model.free:
        (pilot := PilotSearch(model, sites, restricted, advance)).solve()
        return pilot.finish(choice)
    values = model.values(np.zeros(0))
    likelihood = KrigingLikelihood(
        model, sites, choice.at(model, sites, values).solver(model, sites, values), restricted
    )
    summary = likelihood.summary(values)
    if not np.isfinite(summary.logdet + summary.gram.sum()):
        raise EstimationError("with these held values the covariance matrix is singular; give the noise a variance")
    return KrigingSolution.of_estimate(likelihood, values, summary, np.zeros((0, 0)), np.zeros(0, bool))
