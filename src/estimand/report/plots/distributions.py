"""The picture of a distribution by itself, or of the members of a batch."""

import math
from typing import Any

import numpy as np

from estimand.families.density.base import OneColumn
from estimand.families.family import Family
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array
from estimand.report.plots.axes import SKEWED, axes, label
from estimand.report.plots.circular import clock
from estimand.report.plots.density import plot_density
from estimand.report.plots.parts import legend, wrapped
from estimand.report.plots.rendering import with_legible_text
from estimand.report.plots.scene import UNNAMED, Scene, Seen
from estimand.report.plots.univariate import LEAST_PRINTED, component_style, components, mark_masses

_HEIGHTS = {"density": "density", "cdf": "P(X ≤ value)", "sf": "P(X > value)", "hazard": "hazard"}
_SHARES = np.array([0.001, 0.25, 0.5, 0.75, 0.99, 0.999])
_MOST_MEMBERS, _MOST_DOTS, _CURVE_POINTS = 8, 70, 800
# The view ends this many interquartile ranges past the quartiles, so that a heavy tail cannot squash the rest.
_WIDEST_VIEW = 8.0


def _landmarks(dist: Family) -> Array:
    """Quantiles of the values that have a density, or of all counts."""
    places, masses = dist.atoms()
    before = dist.cdf(places) - np.cumsum(masses)
    shares = _SHARES * max(1 - masses.sum() - dist.mass_at_infinity(), 0.0)
    return dist.quantile(np.minimum(shares + (shares[:, None] > before) @ masses, 1.0))


def _grid(members: list[Family]) -> tuple[Array, bool]:
    """The values to draw at, and whether their axis is logarithmic."""
    parts = [part for member in members for weight, part in components(member) if weight >= LEAST_PRINTED]
    low, first, median, third, late, high = np.transpose([_landmarks(own) for own in [*members, *parts]])
    places = np.concatenate([member.atoms()[0][member.atoms()[1] >= LEAST_PRINTED] for member in members])
    least, greatest = np.transpose([member.support_ends() for member in members])
    if not members[0].support.whole and low.min() > 0 and np.any(late > SKEWED * median):
        return np.geomspace(low.min(), min(high.max(), 1e300), _CURVE_POINTS), True
    reach = np.where(third > first, _WIDEST_VIEW * (third - first), np.inf)
    ends = np.r_[np.maximum(low, first - reach), np.minimum(high, third + reach), places]
    start, stop = np.min(ends := ends[np.isfinite(ends)] if np.isfinite(ends).any() else least), np.max(ends)
    margin = 0.04 * (stop - start) or 1.0
    x = np.linspace(start - margin, stop + margin, _CURVE_POINTS)
    return (np.unique(np.rint(x).clip(least.min(), greatest.max())) if members[0].support.whole else x), False


def _heights(dist: Family, kind: str, x: Array, is_log: bool) -> Array:
    if kind != "density":
        return getattr(dist, kind)(x)
    return dist.pdf(x) * (x * np.log(10) if is_log else 1.0)


def _mark_masses(ax: Any, dist: Family, is_log: bool, colour: str, name: str) -> None:
    mark_masses(ax, *dist.atoms(), is_log, colour, name)
    if (never := dist.mass_at_infinity()) >= LEAST_PRINTED:
        name = f"{name}{never:.1%} is infinite"
        ax.plot([1], [never], ">", color=colour, transform=ax.transAxes, clip_on=False, label=name)


def _curves(ax: Any, members: dict[str, Family], kind: str) -> str:
    """Returns the label of the heights."""
    x, is_log = _grid(list(members.values()))
    tops, is_alone = [], len(members) == 1
    for index, (name, dist) in enumerate(members.items()):
        whole, colour, heights = dist.support.whole, f"C{index}", _heights(dist, kind, x, is_log)
        style: dict[str, Any] = {"drawstyle": "steps-post"} if whole and kind in ("cdf", "sf") else {}
        if whole and not style and len(x) <= _MOST_DOTS:
            style = {"marker": "o", "markersize": 4, "linewidth": 0 if is_alone else 0.8}
            ax.vlines(x, 0, heights * is_alone, color=colour, alpha=0.5)
        ax.plot(x, heights, color=colour, label=None if is_alone else name, **style)
        if kind == "density":
            _mark_masses(ax, dist, is_log, "C3" if is_alone else colour, "" if is_alone else f"{name}: ")
            for place, (weight, part) in enumerate(components(dist) if is_alone and not whole else []):
                text = f"{place}: {type(part).__name__}, {weight:.0%}"
                ax.fill_between(x, weight * _heights(part, kind, x, is_log), label=text, **component_style(place))
        # A density or a hazard may be infinite at an edge.
        heights = np.nan_to_num(heights, posinf=0.0)
        has_pole = not whole and np.any(_heights(dist, kind, np.array(dist.support_ends(), float), is_log) == np.inf)
        tops.append(min(heights.max(), 3 * np.quantile(heights, 0.95) or np.inf) if has_pole else heights.max())
    ax.set_ylim(0, 1.02 if kind in ("cdf", "sf") else 1.08 * max(tops) or 1.0)
    if is_log:
        ax.set_xscale("log")
    else:
        ax.locator_params("x", nbins=6, integer=whole)
    legend(ax)
    if kind == "density" and (whole or is_log):
        return "probability" if whole else "density per factor of 10"
    return _HEIGHTS[kind]


@with_legible_text
@quiet
def plot_distribution(dist: Family, kind: Any = None, ax: Any = None) -> Any:
    if ax is None and hasattr(kind, "figure"):
        kind, ax = None, kind
    dist.require_complete()
    kinds = ["clock"] * dist.circular + list(_HEIGHTS)
    if kind not in (None, *kinds):
        raise ValueError(f"this distribution's pictures are {', '.join(kinds)}, and not {kind!r}")
    if isinstance(dist, OneColumn) and kind in (None, "density"):
        return plot_density(dist, ax)
    shape, kind = dist.batch_shape, kind or kinds[0]
    if not (count := math.prod(shape)):
        raise ValueError("this batch has no members to draw")
    indexes = [np.unravel_index(i, shape) for i in np.linspace(0, count - 1, min(count, _MOST_MEMBERS)).astype(int)]
    members = {str(list(map(int, index))): dist.member_at(shape, index) for index in indexes}
    title = f"{len(members)} of {count:,} members" if count > len(members) else f"{dist:.3g}"
    title = wrapped(title)
    if kind == "clock":
        seen = {name if shape else type(dist).__name__: Seen(member) for name, member in members.items()}
        return label(clock(Scene(seen, None), ax), title=title)
    return label(ax := axes(ax), UNNAMED, _curves(ax, members, kind), title)
