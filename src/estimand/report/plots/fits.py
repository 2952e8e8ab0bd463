"""Which pictures a fit has."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from estimand.data.cells import spaced_ranks
from estimand.data.censoring import Censoring, censored_sides, censoring_of
from estimand.data.observed import Observed, observed
from estimand.data.quantities import LabReadings
from estimand.data.sample import Sample
from estimand.families.categorical import Categorical
from estimand.families.family import Family
from estimand.report.plots import Picture, circular, joint, pictures, thresholds, univariate
from estimand.report.plots.axes import axes, label
from estimand.report.plots.bands import finder_of
from estimand.report.plots.figures import of_parameters
from estimand.report.plots.hazard import hazard
from estimand.report.plots.parts import legend, only_on_request
from estimand.report.plots.probability import probability
from estimand.report.plots.profiles import profiles
from estimand.report.plots.scene import CensoredRows, Counted, Scene, Seen
from estimand.report.saved.distributions import lacks_code
from estimand.results.result import count
from estimand.results.saved_fit import SavedFit


def _window(fit: Any, data: Observed | None) -> tuple[float, float] | None:
    if (sample := fit.fitted_sample) is None:
        return fit.estimation.options.get("truncated") if isinstance(fit, SavedFit) else None
    if not sample.source.has_row_windows:
        return sample.source.window
    # Kaplan and Meier's estimate is of those that reach the earliest entry.
    earliest = np.nanmin(sample.preview().source.window[0])
    return (earliest, np.inf) if data is not None and earliest > fit.dist.support_ends()[0] else None


def _censored_rows(sample: Sample, counts: Censoring, lowest: float) -> list[CensoredRows]:
    rows = sample.in_memory()
    left, right = censored_sides(rows, lowest)
    sides = [
        CensoredRows(np.unique(rows.high[left]), False, f"{count(counts.left)} left-censored"),
        CensoredRows(
            np.unique(rows.x[right]), True, f"{count(counts.right)} {'right-' * (not counts.is_life_test)}censored"
        ),
    ]
    return [side for side in sides if len(side.limits)]


def scene_with(fits: Mapping[str, Seen], sample: Sample | None, step: float | None, column: str | None) -> Scene:
    if sample is None:
        return Scene(fits, None, step, column)
    support = next(iter(fits.values())).dist.support
    counts = censoring_of(sample, support.low, support.whole)
    if counts and isinstance(column, LabReadings):
        counts = counts._replace(are_times=False)
    censored = _censored_rows(sample, counts, support.low) if counts else []
    return Scene(fits, _observed(sample), step, column, counts, censored).without_remote_ends()


def _observed(sample: Sample) -> Observed | None:
    return sample.remember("observed", lambda: observed(sample))


def scene_of(fits: Mapping[str, Any]) -> Scene:
    samples = [fit.fitted_sample for fit in fits.values() if fit.has_values]
    data = _observed(samples[0]) if samples else None
    step = next((sample.resolution for sample in samples if sample.resolution), None)
    has_counts = any(fit.dist.support.whole for fit in fits.values())
    seen = {
        name: (Counted if has_counts and not fit.dist.support.whole else Seen)(
            fit.dist, _window(fit, data), finder_of(fit)
        )
        for name, fit in fits.items()
    }
    return scene_with(seen, samples[0] if samples else None, step, next(iter(fits.values())).column)


def of_scene(scene: Scene) -> dict[str, Picture]:
    if scene.best.dist.circular:
        return {"clock": partial(circular.clock, scene)}
    kinds: tuple[str, ...] = (
        ("density", "cdf", "qq", "tails") if scene.data is not None else ("density", "cdf", "tails")
    )
    if scene.data is not None and scene.data.shares[scene.data.finite].sum() < 0.5:
        # Mostly censored data leaves a histogram next to nothing to show.
        kinds = ("cdf", "density", *kinds[2:])
    found: dict[str, Picture] = {kind: partial(getattr(univariate, kind), scene) for kind in kinds}
    found |= {"probability": partial(probability, {"": scene}), "hazard": partial(hazard, {"": scene})}
    # A page shows the hazard of lives, and a probability plot where it has data that is not counts.
    if not scene.is_life_test:
        only_on_request(found["hazard"])
    if scene.data is None or scene.best.whole:
        only_on_request(found["probability"])
    return found


def _scores(fit: Any, ax: Any = None) -> Any:
    """A Q-Q plot for rows that each have their own distribution, or that wrap round."""
    misfit = fit.by_likelihood.misfit()
    n = max(round(float(misfit.n)), 2)
    positions, grid = (spaced_ranks(n) - 0.5) / n, np.linspace(-8, 8, 8001)
    found = np.interp(positions, np.maximum.accumulate(misfit.share_below(special.ndtr(grid))), grid)
    # A circle has no tails to stretch, since where it is cut is arbitrary.
    scale, title = (special.ndtr, "cumulative probability") if fit.dist.circular else (np.asarray, "Normal score")
    scores = special.ndtri(positions), found, special.ndtri(univariate.band(positions, np.array(n)))
    univariate.against_diagonal(ax := axes(ax), *map(scale, scores))
    legend(ax)
    return label(ax, f"expected {title}", f"the data's {title} under the fit", "Q-Q plot")


def _of_column(fit: Any) -> dict[str, Picture]:
    found = {} if fit.dist.batch_shape else of_scene(scene_of({type(fit.dist).__name__: fit})) | thresholds.of_fit(fit)
    return found | {"qq": partial(_scores, fit)} if "qq" not in found and fit.has_values else found


def of_fit(fit: Any) -> dict[str, Picture]:
    dist = fit.dist
    found: dict[str, Picture]
    if lacks_code(dist):
        found = {}
    elif isinstance(dist, Family):
        found = _of_column(fit)
    elif isinstance(dist, Categorical):
        found = {"shares": partial(joint.levels, fit)}
    else:
        found = joint.of_vectors(fit)
    if fit.has_profiles:
        found["profile"] = partial(profiles, fit.by_likelihood)
    if getattr(fit, "ranking", None) is not None:
        found["scores"] = pictures(fit.ranking)["scores"]
    return found or of_parameters(fit)


def of_approximation(found: Any) -> dict[str, Picture]:
    if isinstance(found.dist, Family):
        return of_scene(Scene({type(found.dist).__name__: Seen(found.dist)}, None, column=found.column))
    return of_parameters(found) if found.dist is None else joint.of_vectors(found)
