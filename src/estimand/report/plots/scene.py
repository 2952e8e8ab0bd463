"""What the pictures of one column are drawn from: fits as they could be recorded, their data, and the view of both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimand.data.censoring import Censoring
from estimand.data.observed import Observed
from estimand.data.quantities import Lives
from estimand.numerics.types import Array
from estimand.report.plots.axes import SKEWED, label
from estimand.report.plots.parts import legend, short

UNNAMED = "value"
MOST_BINS = 70
_CURVE_POINTS = 600
# The view ends this many interquartile ranges past the quartiles, so that outliers cannot squash the rest.
_WIDEST_VIEW = 12.0
_FEW = 20
_LONGEST_COLUMN = 60
# With more steps of the data's grid in a bin, one more or fewer does not show.
_MOST_STEPS_IN_BIN = 20

# From a function of the distribution and a level, to the ends of its intervals. None if they cannot be had.
IntervalFinder = Callable[[Callable[[Any], Array], float], tuple[Array, Array] | None]


class CensoredRows(NamedTuple):
    """The distinct limits of the rows that are censored on one side, and the words for them."""

    limits: Array
    is_right: bool
    words: str


@dataclass(frozen=True)
class Seen:
    """A distribution as it could be recorded: within the window that its data was truncated to."""

    dist: Any
    window: tuple[float, float] | None = None
    intervals: IntervalFinder | None = None
    interval_kind: str = "confidence"

    def like(self, dist: Any) -> "Seen":
        """Another distribution, recorded in the same way."""
        return type(self)(dist, self.window)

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

    def log_odds(self, x: Array) -> Array:
        return np.log(self.cdf(x)) - np.log(self.sf(x))

    def hazard(self, x: Array) -> Array:
        """Late entry does not change it, but a ceiling on what is recorded does."""
        if self.window is None or self.window[1] == np.inf:
            return self.dist.hazard(x)
        return self.pdf(x) / self.sf(x - self.whole)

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

    def hazard(self, x: Array) -> Array:
        return self.pdf(x) / self.sf(x - 1)

    def quantile(self, q: Any) -> Array:
        return np.rint(self._exact.quantile(q))


@dataclass(frozen=True)
class Scene:
    """Named fits, best first, and their data if it is at hand. `step` is what the data was rounded to."""

    fits: Mapping[str, Seen]
    data: Observed | None
    step: float | None = None
    column: str | None = None
    censoring: Censoring | None = None
    censored: Sequence[CensoredRows] = ()

    @property
    def is_life_test(self) -> bool:
        return isinstance(self.column, Lives) if self.censoring is None else self.censoring.is_life_test

    @property
    def name(self) -> str:
        return short(self.column, _LONGEST_COLUMN) if self.column else UNNAMED

    def without_remote_ends(self) -> "Scene":
        """With an outermost interval left open, if it is wider than all else that there is to see.

        The 0 of a non-detect's (0, limit), or the 1e30 that stands for infinity, says nothing of where values lie.
        """
        data = self.data
        if data is None or self.censoring is None or len(data.lows) < 2:
            return self
        lows, highs = data.lows.copy(), data.highs.copy()
        is_wide = np.array([lows[0] < highs[0], lows[-1] < highs[-1]])

        def opened(sides: Array) -> Scene:
            ends = np.where(sides, [-np.inf, np.inf], [lows[0], highs[-1]])
            return replace(self, data=replace(data, lows=np.r_[ends[0], lows[1:]], highs=np.r_[highs[:-1], ends[1]]))

        scale = np.log if opened(is_wide).is_log else np.asarray
        inner = scale(np.array([highs[0], lows[-1]]))
        central = np.ptp(scale(self.best.quantile([0.01, 0.99])))
        rest = max(inner[1] - inner[0], central if np.isfinite(central) else 0.0)
        widths = np.array([inner[0] - scale(lows[0]), scale(highs[-1]) - inner[1]])
        return opened(is_wide & ~(widths <= rest))

    @property
    def best(self) -> Seen:
        return next(iter(self.fits.values()))

    def band_name(self, level: float | None) -> str:
        return band_name(level, next(iter(self.fits)) if len(self.fits) > 1 else None, self.best.interval_kind)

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
        return bool(low > 0 and high > SKEWED * median and not self.best.whole and self.step is None)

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
        bins = int(np.clip(max(by_spread, 1.2 * n**0.5), 5, MOST_BINS))
        step = 1.0 if self.best.whole else self.step or _common_step(self.data, (high - low) / bins)
        if step and not self.is_log:
            # Each bin holds the same number of the values that can be recorded.
            few = (high - low) / step <= (MOST_BINS if self.best.whole else 2 * bins)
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
        return label(ax, x, y, self.titled(title))

    def titled(self, title: str) -> str:
        ends = zip(("from", "up to"), self.best.window or (), strict=False)
        limits = " ".join(f"{word} {end:.4g}" for word, end in ends if np.isfinite(end))
        return f"{title} (values {limits})" if limits else title


def band_name(level: float | None, of: str | None = None, kind: str = "confidence") -> str:
    return f"{100 * (level or 0):g}% {kind} band" + (f" of the {of}" if of else "")


def _widened(low: float, high: float) -> Array:
    return np.linspace(low - 0.04 * (high - low), high + 0.04 * (high - low), _CURVE_POINTS)


def _common_step(data: Observed, width: float) -> float | None:
    """The spacing of values that are all on one grid, if it is coarse enough to make bins uneven."""
    gaps = np.diff(data.lows[data.finite])
    if len(gaps) < 2 or not np.array_equal(data.lows, data.highs) or (step := gaps.min()) < width / _MOST_STEPS_IN_BIN:
        return None
    return step if np.allclose(gaps / step, np.rint(gaps / step), rtol=0, atol=1e-4) else None
