"""Distributions of one column against their data: density, cdf, Q-Q and tails."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.observed import Observed
from estimand.families.mixture import Mixture
from estimand.numerics.types import Array
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.parts import legend

_CURVE_POINTS = 600
_MOST_BINS = 70
# The view ends this many interquartile ranges past the quartiles, so that outliers cannot squash the rest.
_WIDEST_VIEW = 12.0
# Positive values get a logarithmic axis if their 99th percentile is this many times their median.
_SKEWED = 25.0
_FEW = 20
BARS = "0.82"
# With more steps of the data's grid in a bin, one more or fewer does not show.
_MOST_STEPS_IN_BIN = 20
# A smaller share would be printed as 0.0%.
_LEAST_PRINTED = 0.0005
# From so many on, dots are drawn smaller.
_CROWDED = 200


@dataclass(frozen=True)
class Seen:
    """A distribution as it could be recorded: within the window that its data was truncated to."""

    dist: Any
    window: tuple[float, float] | None = None

    @property
    def whole(self) -> bool:
        return bool(self.dist.support.whole)

    @cached_property
    def kept(self) -> float:
        return float(self.dist.probability(*self.window)) if self.window else 1.0

    @cached_property
    def atoms(self) -> tuple[Array, Array]:
        """The values that have masses beside the density, and those masses."""
        places, masses = (np.empty(0), np.empty(0)) if self.whole else self.dist.atoms()
        low, high = self.window or (-np.inf, np.inf)
        inside = (places >= low) & (places <= high)
        return places[inside], masses[inside] / self.kept

    def pdf(self, x: Array) -> Array:
        inside = (x >= self.window[0]) & (x <= self.window[1]) if self.window else True
        return np.where(inside, self.dist.pdf(x) / self.kept, 0.0)

    def cdf(self, x: Array) -> Array:
        if self.window is None:
            return self.dist.cdf(x)
        return self.dist.probability(self.window[0], np.minimum(x, self.window[1])) / self.kept

    def sf(self, x: Array) -> Array:
        if self.window is None:
            return self.dist.sf(x)
        low = np.maximum(np.floor(x) + 1 if self.whole else x, self.window[0])
        return self.dist.probability(low, self.window[1]) / self.kept

    def quantile(self, q: Any) -> Array:
        if self.window is None:
            return self.dist.quantile(q)
        low, high = (np.ceil(self.window[0]) - 1, np.floor(self.window[1])) if self.whole else self.window
        return self.dist.quantile_within(np.asarray(q, float), low, high)


class Counted(Seen):
    """A continuous distribution rounded to whole numbers, as it is when it is ranked beside families of counts."""

    whole = True

    @cached_property
    def _exact(self) -> Seen:
        return Seen(self.dist, self.window and (np.ceil(self.window[0]) - 0.5, np.floor(self.window[1]) + 0.5))

    def pdf(self, x: Array) -> Array:
        return self.cdf(x) - self.cdf(x - 1)

    def cdf(self, x: Array) -> Array:
        return self._exact.cdf(np.floor(x) + 0.5)

    def sf(self, x: Array) -> Array:
        return self._exact.sf(np.floor(x) + 0.5)

    def quantile(self, q: Any) -> Array:
        return np.rint(self._exact.quantile(q))


@dataclass(frozen=True)
class Scene:
    """Named fits, best first, and their data if it is at hand. `step` is what the data was rounded to."""

    fits: Mapping[str, Seen]
    data: Observed | None
    step: float | None = None

    @property
    def best(self) -> Seen:
        return next(iter(self.fits.values()))

    def styles(self) -> list[tuple[Seen, dict[str, Any]]]:
        return [
            (fit, {"color": f"C{rank}", "label": name, "linewidth": 1.2 if rank else 2.0, "zorder": 3 - rank / 10})
            for rank, (name, fit) in enumerate(self.fits.items())
        ]

    @cached_property
    def _quantiles(self) -> Array:
        shares = np.array([0.001, 0.25, 0.5, 0.75, 0.99, 0.999])
        if self.data is None:
            return self.best.quantile(shares)
        return np.r_[self.data.ends[0], self.data.quantile(shares[1:-1]), self.data.ends[1]]

    @property
    def is_log(self) -> bool:
        low, _, median, _, high, _ = self._quantiles
        return bool(low > 0 and high > _SKEWED * median and not self.best.whole and self.step is None)

    def view(self, trimmed: bool = True) -> tuple[float, float]:
        low, first, _, third, _, high = self._quantiles
        if trimmed and not self.is_log and third > first:
            low, high = (
                max(low, first - _WIDEST_VIEW * (third - first)),
                min(high, third + _WIDEST_VIEW * (third - first)),
            )
        if self.data is not None and self.data.n < _FEW and self.data.finite.all():
            # A handful of values shows little of the fit's range.
            ends = self.best.quantile([0.05, 0.95])
            low, high = min(low, ends[0]), max(high, ends[1])
        if high > low or self.best.whole:
            return low, high
        width = self.step or abs(low) / 10 or 1.0
        return low - width, high + width

    def grid(self, low: float, high: float) -> Array:
        """From a little below one end to a little above the other."""
        if self.is_log:
            return np.exp(_widened(np.log(low), np.log(high)))
        x = _widened(low, high)
        if not self.best.whole:
            return x
        return np.unique(np.rint(np.r_[low - 1, x, high + 1]).clip(*np.rint(self.best.dist.support_ends())))

    def edges(self) -> Array:
        assert self.data is not None
        scale = np.log if self.is_log else np.asarray
        (low, high), (first, third) = scale(self.view()), scale(self._quantiles[[1, 3]])
        n = self.data.n * self.data.shares[self.data.finite].sum()
        by_spread = (high - low) * n ** (1 / 3) / (2 * (third - first)) if third > first else 0.0
        bins = int(np.clip(max(by_spread, 1.2 * n**0.5), 5, _MOST_BINS))
        step = 1.0 if self.best.whole else self.step or _common_step(self.data, (high - low) / bins)
        if step and not self.is_log:
            # Each bin holds the same number of the values that can be recorded.
            few = (high - low) / step <= (_MOST_BINS if self.best.whole else 2 * bins)
            width, origin = step * (1 if few else np.ceil((high - low) / step / bins)), self.data.ends[0]
            start = origin + step * (np.floor((low - origin) / step) - 0.5)
            return start + width * np.arange(np.floor((high - start) / width) + 2)
        edges = (np.geomspace if self.is_log else np.linspace)(*self.view(), bins + 1)
        edges[0] = np.nextafter(edges[0], -np.inf)
        return edges

    @property
    def has_remote_values(self) -> bool:
        """Whether only an axis that is squeezed away from zero can show both the extremes and the rest."""
        low, first, median, third, _, high = self._quantiles
        return bool(not self.is_log and high - low > 4 * _WIDEST_VIEW * (third - first) > 16 * abs(median))

    def squeeze(self, *setters: Any) -> None:
        for set_scale in setters if self.has_remote_values else ():
            set_scale("symlog", linthresh=10 ** np.ceil(np.log10(np.ptp(self._quantiles[[1, 3]]))))

    def finish(self, ax: Any, x: str, y: str, title: str) -> Any:
        if self.is_log:
            ax.set_xscale("log")
        elif ax.get_xscale() == "linear":
            ax.locator_params("x", nbins=6, integer=self.best.whole)
        legend(ax)
        ends = zip(("from", "up to"), self.best.window or (), strict=False)
        limits = " ".join(f"{word} {end:.4g}" for word, end in ends if np.isfinite(end))
        return label(ax, x, y, f"{title} (values {limits})" if limits else title)


def _widened(low: float, high: float) -> Array:
    return np.linspace(low - 0.04 * (high - low), high + 0.04 * (high - low), _CURVE_POINTS)


def _common_step(data: Observed, width: float) -> float | None:
    """The spacing of values that are all on one grid, if it is coarse enough to make bins uneven."""
    gaps = np.diff(data.lows[data.finite])
    if len(gaps) < 2 or not np.array_equal(data.lows, data.highs) or (step := gaps.min()) < width / _MOST_STEPS_IN_BIN:
        return None
    return step if np.allclose(gaps / step, np.rint(gaps / step), rtol=0, atol=1e-4) else None


def mark_masses(
    ax: Any, places: Array, masses: Array, is_log: bool, colour: str, name: str, width: float = 1.5
) -> None:
    """A probability is not on a density's scale, so its stem is that share of the picture's height."""
    for place, mass in zip(places, masses, strict=True):
        if mass >= _LEAST_PRINTED:
            x, frame = (0.01, ax.transAxes) if is_log and place <= 0 else (place, ax.get_xaxis_transform())
            style = {"color": colour, "linewidth": width, "markevery": [1], "transform": frame, "clip_on": False}
            ax.plot([x, x], [0, mass], "-o", label=f"{name}{mass:.1%} is exactly {place:.4g}", **style)


def _histogram(ax: Any, scene: Scene, data: Observed) -> tuple[float, str]:
    """Returns its height, and the axis's label."""
    edges = scene.edges()
    is_mass = (data.lows == data.highs) & np.isin(data.lows, scene.best.atoms[0])
    shares = np.diff(replace(data, shares=data.shares * ~is_mass).below(edges))
    heights = shares / np.diff(np.log10(edges) if scene.is_log else edges)
    ax.stairs(heights, edges, fill=True, color=BARS, label=data.name)
    ax.vlines(edges[1:-1], 0, np.minimum(heights[1:], heights[:-1]), color="white", linewidth=0.5, zorder=1.5)
    mark_masses(ax, data.lows[is_mass], data.shares[is_mass], scene.is_log, DATA_COLOUR, f"{data.name}: ", 5)
    hidden = 1 - shares.sum() - data.shares[is_mass].sum()
    return heights.max(), f"value ({hidden:.1%} lies beyond the bars)" if hidden > _LEAST_PRINTED else "value"


def density(scene: Scene, ax: Any = None) -> Any:
    ax, best, (low, high) = axes(ax), scene.best, scene.view()
    tallest, title = (0.0, "value") if scene.data is None else _histogram(ax, scene, scene.data)
    x = np.setdiff1d(scene.grid(low, high), best.atoms[0])
    stretch = x * np.log(10) if scene.is_log else 1.0
    marks = {"marker": "o", "markersize": 4} if best.whole and len(x) <= _MOST_BINS + 3 else {}
    if len(scene.fits) == 1:
        for index, (weight, part) in enumerate(components(best.dist)):
            name, heights = f"{index}: {type(part).__name__}, {weight:.0%}", weight * part.pdf(x) * stretch / best.kept
            step = "mid" if best.whole else None
            ax.fill_between(x, heights * (best.pdf(x) > 0), step=step, label=name, **component_style(index))
    for fit, style in scene.styles():
        ax.plot(x, fit.pdf(x) * stretch, **style | (marks and marks | {"linewidth": 0.8}))
    mark_masses(ax, *best.atoms, scene.is_log, "C0", "fitted: ")
    # A density may be infinite at an edge.
    heights = np.nan_to_num(best.pdf(x) * stretch, posinf=0.0)
    top = max(tallest, min(heights.max(), 1.6 * tallest or 3 * np.quantile(heights, 0.98) or np.inf))
    ax.set_ylim(0, 1.08 * top or 1.0)
    what = "probability" if best.whole else "density per factor of 10" if scene.is_log else "density"
    return scene.finish(ax, title, what, "The fit over the data" if scene.data else "The fitted distribution")


def components(dist: Any) -> list[tuple[float, Any]]:
    return list(zip(dist.weights, dist.components, strict=True)) if isinstance(dist, Mixture) and dist.k > 1 else []


def component_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 9 + 1}", "alpha": 0.3, "linewidth": 0, "zorder": 2}


def cdf(scene: Scene, ax: Any = None) -> Any:
    ax, x = axes(ax), scene.grid(*scene.view())
    if scene.data is not None:
        ax.plot(*scene.data.corners(), color="0.35", linewidth=1.2, label=scene.data.name, zorder=4)
    for fit, style in scene.styles():
        ax.plot(x, fit.cdf(x), drawstyle="steps-post" if fit.whole else "default", **style)
    ax.set(xlim=(x[0], x[-1]), ylim=(0, None))
    return scene.finish(ax, "value", "share at or below", "Cumulative distribution")


def band(positions: Array, worth: Array, level: float = 0.95) -> Array:
    """Where the order statistics of uniform values fall, each with probability `level`."""
    return special.betaincinv(
        positions * worth + 0.5, (1 - positions) * worth + 0.5, [[0.5 - level / 2], [0.5 + level / 2]]
    )


def against_diagonal(ax: Any, expected: Array, found: Array, ends: Array) -> None:
    ax.fill_between(expected, *ends, color=FIT_COLOUR, alpha=0.15, linewidth=0, label="95% pointwise band")
    ax.plot(expected, expected, color=FIT_COLOUR, linewidth=1)
    ax.scatter(expected, found, s=14 if len(found) < _CROWDED else 6, color="0.35", linewidths=0, zorder=3)


def qq(scene: Scene, ax: Any = None) -> Any:
    assert scene.data is not None
    ax, fit, (x, positions, worth) = axes(ax), scene.best, scene.data.points()
    expected, ends = fit.quantile(positions), fit.quantile(band(positions, worth))
    if scene.step and not fit.whole:
        expected, ends = (x[0] + scene.step * np.rint((part - x[0]) / scene.step) for part in (expected, ends))
    against_diagonal(ax, expected, x, ends)
    # A heavy tail's band would dwarf the points.
    low, high = min(x[0], expected[0]), max(x[-1], expected[-1])
    if scene.is_log:
        ax.set_yscale("log")
    elif scene.has_remote_values:
        scene.squeeze(ax.set_xscale, ax.set_yscale)
    elif high > low:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, low - (high - low) / 4), min(top, high + (high - low) / 4))
    name = next(iter(scene.fits))
    return scene.finish(ax, f"quantile of the fitted {name}", f"quantile of the {scene.data.name}", "Q-Q plot")


def _tails_shown(data: Observed | None) -> str:
    """Censoring may hide a whole half of the distribution."""
    if data is None or data.shares[~data.finite].max(initial=0.0) < 0.5:
        return "Both tails"
    return "The lower tail" if np.isinf(data.highs[data.shares.argmax()]) else "The upper tail"


def tails(scene: Scene, ax: Any = None) -> Any:
    """The chance of a value further from the median, on a logarithmic scale."""
    ax, data, x = axes(ax), scene.data, scene.grid(*scene.view(trimmed=False))
    if data is not None:
        values, positions, _ = data.points()
        x = x if scene.best.whole else np.union1d(x, values)
        if scene.best.whole or scene.step:
            values = np.unique(values)
            half = (scene.step or 1.0) / 2
            shares = np.minimum(data.below(values + half), 1 - data.below(values - half))
        else:
            at_or_below = np.where(np.isin(values, scene.best.atoms[0]), data.below(values), positions)
            shares = np.minimum(at_or_below, 1 - positions)
        ax.scatter(values, shares, s=12, color=DATA_COLOUR, linewidths=0, label=data.name)
    for fit, style in scene.styles():
        half = 0.5 if fit.whole else (scene.step or 0.0) / 2
        chance = np.minimum(fit.cdf(x + half), fit.sf(x - half))
        ax.plot(x, np.where(chance > 0, chance, np.nan), **style)
    ax.set(yscale="log", ylim=(0.05 / data.n if data else 1e-4, 1.2))
    scene.squeeze(ax.set_xscale)
    return scene.finish(ax, "value", "chance of a value this far out", _tails_shown(data))
