"""Find the best parameters: look for peaks on a cheap likelihood, then climb them on ever fuller ones."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimand.errors import EstimationError, NoEstimateError
from estimand.methods.kriging.exact import Exact, Patchwork
from estimand.methods.kriging.kernels import Spherical
from estimand.methods.kriging.likelihood import Likelihood
from estimand.methods.kriging.model import Model
from estimand.methods.kriging.sites import Sites, Summary
from estimand.methods.kriging.starts import Scales
from estimand.methods.kriging.steps import HIDDEN_GAIN, LEVEL, Ascent, Box, Score, Summit
from estimand.numerics.types import Array

if TYPE_CHECKING:
    from estimand.methods.kriging.vecchia import Vecchia

    Solver = Exact | Vecchia

# Up to this many sites, starts are tried on all of them.
_FEW_SITES = 320
# Gains in log-likelihood at which to stop climbing. One more step follows the last climb.
_ROUGH, _APPROXIMATE, _PRECISE, _POLISHED = 1e-2, 1e-2, 1e-4, 1e-7
# A peak this far below the best on a cheap likelihood is given up, and a best this close to no pattern is doubted.
_MARGIN = 8.0
# Neighbours are found again if the shape of the metric changes by this much, in logarithms.
_RESHAPED = 0.4


class Optimum(NamedTuple):
    """`level` marks the holes that are at a bound, or so far out that the likelihood no longer sees them."""

    solver: "Solver"
    values: Array
    summary: Summary
    information: Array
    level: Array


def solver_for(model: Model, sites: Sites, values: Array, neighbours: int | None, restricted: bool = False) -> "Solver":
    if neighbours is None:
        return Exact(model, sites.patch, restricted)
    from estimand.methods.kriging.vecchia import Vecchia  # loads Numba

    return Vecchia(model, sites.patch, sites.spreads, values, neighbours)


class Search:
    def __init__(self, model: Model, sites: Sites, restricted: bool, advance: Callable[[float], None]) -> None:
        """`advance` is told of each step."""
        self.model, self.sites, self.restricted, self.advance = model, sites, restricted, advance
        self.scales = Scales(model, sites)
        self.is_small = len(sites.patch) <= _FEW_SITES
        patch = sites.patch
        solver = Exact(model, patch, restricted) if self.is_small else Patchwork(model, patch, sites.spreads)
        self.pilot = Likelihood(model, sites, solver, restricted and self.is_small)
        self.peaks = self._climb(self.pilot, self._starts(self.pilot), _ROUGH)
        self.peaks = self._climb(self.pilot, self._best(self.pilot, self.scales.lone_inputs(), 1), _ROUGH, self.peaks)
        revived = self.scales.revived(self.peaks[0].score.point)
        self.peaks = self._climb(self.pilot, self._best(self.pilot, revived, 3), _ROUGH, self.peaks)
        # Once some inputs turn out to matter little, the sites are closer in the others, and finer patterns can show.
        if (finer := self.scales.reshaped(self.peaks[0].score.point)) is not None:
            self.peaks = self._climb(self.pilot, self._starts(self.pilot, finer)[:3], _ROUGH, self.peaks)
        for longer in self.scales.overtones(self.peaks[0].score.point):
            self.peaks = self._climb(self.pilot, self._starts(self.pilot, longer)[:3], _ROUGH, self.peaks)

    def _starts(self, likelihood: Likelihood, scales: Scales | None = None) -> list[Array]:
        bumpy = len(self.model.leaves) > 1 or len(self.model.free) > 3 or isinstance(self.model.kernel, Spherical)
        return (scales or self.scales).starts(lambda point: likelihood(point, slopes=False))[: 8 if bumpy else 4]

    def _best(self, likelihood: Likelihood, points: list[Array], count: int) -> list[Array]:
        scores = [likelihood(self.scales.box.clip(point), slopes=False) for point in points]
        return [score.point for score in sorted(scores, key=lambda score: -score.value)[:count]]

    def _ascend(self, likelihood: Likelihood, start: Array, tolerance: float, found: list[Summit]) -> Summit | None:
        """None if it heads for a peak that is known, or cannot catch up with one."""
        abandoned = False

        def hopeless(score: Score, step: Array, gain: float) -> bool:
            nonlocal abandoned
            self.advance(1)
            for known in (summit.score for summit in found if summit.score.value > score.value):
                same = np.abs(score.point + step - known.point).max() < 0.1 and known.value - score.value < 2 * gain
                abandoned |= same or score.value + 20 * gain + 3 * _MARGIN < known.value
            return abandoned

        summit = Ascent(likelihood, self.scales.box, tolerance, hopeless).climb(start)
        if summit and not abandoned and (box := self._at_kinks(summit.score.point)) is not None:
            held = Ascent(likelihood, box, tolerance, hopeless).climb(summit.score.point)
            summit = held if held and held.score.value >= summit.score.value - tolerance else summit
        return None if abandoned or summit is None or self._is_degenerate(summit.score) else summit

    def _is_degenerate(self, score: Score) -> bool:
        """Whether a prior whose density is infinite at 0 has pulled a parameter all the way there."""
        open_ended = [slot.prior is not None and slot.prior.constraint.low == 0 for slot in self.model.holes]
        return bool(np.any(open_ended & (score.point < self.scales.box.low + 1e-6) & (score.gradient < -LEVEL)))

    def _at_kinks(self, point: Array) -> Box | None:
        """A box that holds each parameter which has stalled on a corner of its prior."""
        low, high, powers = map(np.copy, self.scales.box)
        for i, slot in enumerate(self.model.holes):
            for kink in slot.prior.kinks if slot.prior else ():
                if kink > 0 and abs(np.log(kink) - point[i]) < 1e-2:
                    low[i] = high[i] = np.log(kink)
        return Box(low, high, powers) if (low == high).any() else None

    def _climb(
        self, likelihood: Likelihood, starts: list[Array], tolerance: float, known: Sequence[Summit] = ()
    ) -> list[Summit]:
        """The distinct peaks that are in the running, best first."""
        found = list(known)
        for start in starts:
            if (summit := self._ascend(likelihood, start, tolerance, found)) is not None:
                found.append(summit)
        if not found:
            raise NoEstimateError(
                "no start leads to a regular maximum; check the held values, and avoid priors that are infinite at 0"
            )
        found.sort(key=lambda summit: -summit.score.value)
        values = np.array([summit.score.value for summit in found])
        wanted = (values > values[0] - _MARGIN) & (np.diff(values, prepend=np.inf) < -3 * _ROUGH)
        return [summit for summit, keep in zip(found, wanted, strict=True) if keep][:3]

    def _stages(self, neighbours: int | None) -> list[tuple[int | None, float]]:
        """How many conditionals each climb sees (None for everything), and its tolerance."""
        if neighbours is None:
            return [(None, _POLISHED if self.is_small else _PRECISE)]
        thinned = [(rows, _ROUGH) for rows in (4_000, 60_000) if 3 * rows < len(self.sites.patch)]
        return [*thinned, (None, _APPROXIMATE)]

    def _reshaped(self, before: Array, after: Array) -> bool:
        """Whether other neighbours are now nearest."""
        probes, spreads = self.scales.probes, self.sites.spreads
        old, new = (self.model.embed(probes, values, spreads).std(axis=0) for values in (before, after))
        # An input that counts for little before and after cannot change the neighbours.
        old, new = (np.log(np.maximum(sizes / sizes.max(), 1e-2)) for sizes in (old, new))
        periods = np.array([slot.parameter == "period" for slot in self.model.slots])
        return bool(np.ptp(new - old) > _RESHAPED or np.any(np.abs(after[periods] / before[periods] - 1) > 1e-4))

    def _second_thoughts(self, likelihood: Likelihood, peak: Summit) -> list[Array]:
        """More starts, where the pilot is a poor guide: it misses bumps, and it can miss a jump or an outlier."""
        starts = self._best(likelihood, self.scales.along_ridges(peak.score.point), 3)
        pilot = self.peaks[0].score.value
        if not self.is_small and pilot - self.pilot(peak.score.point, slopes=False).value > 5 * _MARGIN:
            starts += self._starts(likelihood)[:3]
        return starts

    def finish(self, neighbours: int | None) -> Optimum:
        """Climb the pilot's peaks on all the data: exactly, or with this many neighbours."""
        model, peaks, refits, first = self.model, self.peaks, 0, True
        # If the pilot saw next to nothing, its peaks are noise, and the starts are tried again on more data.
        doubted = not self.is_small and self.pilot.gain_over_noise(peaks[0].score.value) < _MARGIN
        metric = model.values(self.scales.point((0,) * len(self.scales.options)) if doubted else peaks[0].score.point)
        solver, stages = solver_for(model, self.sites, metric, neighbours, self.restricted), self._stages(neighbours)
        while stages:
            rows, tolerance = stages[0]
            level = solver if rows is None else solver.thinned(rows)  # type: ignore[union-attr]
            likelihood = Likelihood(model, self.sites, level, self.restricted and rows is None)
            starts = self._starts(likelihood)[:3] if doubted else [peak.score.point + peak.step for peak in peaks]
            peaks = self._climb(likelihood, starts, tolerance)
            if first:
                peaks = self._climb(likelihood, self._second_thoughts(likelihood, peaks[0]), tolerance, peaks)
            first = doubted = False
            values = model.values(peaks[0].score.point)
            if neighbours is not None and refits < 2 and self._reshaped(metric, values):
                metric, solver, refits = values, solver_for(model, self.sites, values, neighbours), refits + 1
            else:
                stages.pop(0)
        return self._settle(likelihood, solver, peaks[0])

    def _settle(self, likelihood: Likelihood, solver: "Solver", summit: Summit) -> Optimum:
        """Take the last step, and put a noise that is fading away at zero."""
        model, score, box = self.model, summit.score, self.scales.box
        if not summit.converged:
            raise EstimationError(
                f"the search did not converge; it ended near {model.completed(model.values(score.point)):.3g}."
                " Hold some parameters, give them priors, or use a simpler kernel"
            )
        point = score.point + summit.step
        level = (score.information.diagonal() < LEVEL**2) | (point < box.low + 1e-6) | (point > box.high - 1e-6)
        may_vanish = model.noise_is_free and not model.holes[-1].prior and len(self.sites.patch) == len(self.sites.site)
        if may_vanish and score.information[-1, -1] < min(LEVEL, -score.gradient[-1]):
            point[-1], level[-1] = -np.inf, True
        summary = likelihood.summary(model.values(point))
        # With no noise, the likelihood of a smooth kernel is itself rough with rounding.
        slack = HIDDEN_GAIN if point[-1] == -np.inf else _POLISHED
        if not likelihood.loglik(summary) + model.log_prior(point)[0] >= score.value - slack:
            point, summary = score.point, likelihood.summary(model.values(score.point))
        return Optimum(solver, model.values(point), summary, score.information, level)


def optimum_of(
    model: Model, sites: Sites, restricted: bool, neighbours: int | None, advance: Callable[[float], Any] = bool
) -> Optimum:
    if model.free:
        return Search(model, sites, restricted, advance).finish(neighbours)
    values = model.values(np.zeros(0))
    solver = solver_for(model, sites, values, neighbours)
    summary = Likelihood(model, sites, solver).summary(values)
    if not np.isfinite(summary.logdet + summary.gram.sum()):
        raise EstimationError("with these held values the covariance matrix is singular; give the noise a variance")
    return Optimum(solver, values, summary, np.zeros((0, 0)), np.zeros(0, bool))
