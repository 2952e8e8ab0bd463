"""Sums of a kernel over weighted points, by whichever method suits the amount of work."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.fold import fold, spans
from estimand.data.order import Points
from estimand.families.density.kernels import ExponentialKernel, GaussianKernel, SmoothingKernel, floored_exp
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.gaussian_grid import FINEST, GaussianGrid, cell_count, resolution
from estimand.numerics.quadrature import log_sum
from estimand.numerics.special import log1mexp
from estimand.numerics.types import Array
from estimand.numerics.window_sums import DecayingSums, WindowSums
from estimand.progress import progress

# Amounts of work, as pairs of a point and a place. Up to _SMALL, every value is good to six digits or more.
_BLOCK, _TINY, _SMALL, WORTH_COMPILING = 1 << 15, 1 << 17, 1 << 23, 1 << 25
_MOST_CELLS = 1 << 22
_FEWEST_PLACES = 16
# Fast sums carry rounding from the largest terms, so below these shares of them they are redone or dropped.
_PRECISE, _NOISE = 1e-7, 1e-10
# Products of coordinates keep ten digits of a kernel within the first distance of the centre, and above this sum.
_CENTRAL, _LEAST_SUM = 500.0, 1e-250
# A tree beats those products if it can skip all but this share of the points, or less in many dimensions.
_SPARSE = 0.2


def _squares(at: Array, points: Array) -> Array:
    squares = np.square(at[0, :, None] - points[0])
    for place, coordinates in zip(at[1:], points[1:], strict=True):
        squares += np.square(place[:, None] - coordinates)
    return squares


def _lifted(points: Array) -> Array:
    return np.vstack([points, -0.5 * np.einsum("ij,ij->j", points, points), np.ones(points.shape[1])])


class KernelSums:
    """Points and places are in the kernel's own units, one in each column. Their squares must be finite."""

    def __init__(self, points: Array, weights: Array | None, kernel: SmoothingKernel) -> None:
        self._points, self._given_weights, self._kernel = points, weights, kernel
        self._dim, self._count = points.shape

    @cached_property
    def _weights(self) -> Array:
        return np.broadcast_to(1.0, self._count) if self._given_weights is None else self._given_weights

    @cached_property
    def _total(self) -> float:
        return float(self._count if self._given_weights is None else self._weights.sum())

    def _reach(self, digits: int) -> tuple[float, float, float]:
        """Far enough that all the points beyond could not change so many digits of a sum."""
        return self._kernel.reach(math.log(self._total) - math.log(self._weights.min()) + digits * math.log(10))

    def log_values(self, at: Array, everywhere: bool = True) -> Array:
        """The log of sum(weight * shape). Unless `everywhere`, large work may round remote tails down to zero."""
        small = at.shape[1] * self._count <= _SMALL
        if not self._has_shortcut(at.shape[1]):
            return self._log_by_products(at) if self._suits_products(at) else self._log_exact(at)
        if isinstance(self._kernel, GaussianKernel):
            grid, rest = self._grid
            values, floor = grid.values(at), grid.peak * (_PRECISE if small else _NOISE)
            if rest is not None:
                values += np.exp(rest._log_exact(at))
        elif isinstance(self._kernel, ExponentialKernel):
            values, floor = np.add(*self._decays.sides(at[0])[:2]), _LEAST_SUM * self._total
        else:
            values = self._windows.total(self._kernel.shape, self._kernel.degree, at[0])
            floor, everywhere = _PRECISE * self._total, True
        remote = values < floor
        logs = np.log(np.maximum(values, floor))
        if remote.any():
            logs[remote] = self._log_exact(at[:, remote]) if everywhere or small else -np.inf
        return logs

    def log_tails(self, at: Array) -> tuple[Array, Array]:
        """In one dimension, the logs of the weight below and above each of a vector of places."""
        if self._has_shortcut(len(at)):
            below = self._weight_below(at)
            upper, smaller = below > self._total / 2, np.minimum(below, self._total - below)
            exact = smaller < 10 * _PRECISE * self._total
            logs = np.log(np.where(exact, 1.0, smaller))
        else:
            points, weights = self._sorted
            upper = at > points[np.searchsorted(np.cumsum(weights), self._total / 2)]
            exact, logs = np.ones(len(at), bool), np.empty(len(at))
        for side in (False, True):
            if (chosen := exact & (upper == side)).any():
                logs[chosen] = self._log_exact_tail(at[chosen], side)
        other = math.log(self._total) + log1mexp(np.minimum(logs - math.log(self._total), 0.0))
        return np.where(upper, other, logs), np.where(upper, logs, other)

    def log_between(self, low: Array, high: Array) -> Array:
        """In one dimension, the log of the weight in each interval, summed kernel by kernel."""
        (points, weights), logs = self._sorted, np.empty(len(low))
        middle, half = (low + high) / 2, (high - low) / 2
        for which, near in self._neighbourhoods(middle, half):
            distances = np.abs(middle[which] - points[near, None])
            inner, outer = (self._kernel.log_tail(distances + side * half[which]) for side in (-1, 1))
            terms = inner + log1mexp(np.fmin(outer - inner, 0.0)) + np.log(weights[near, None])
            logs[which] = log_sum(terms) if len(terms) else -np.inf
        return logs

    def _suits_products(self, at: Array) -> bool:
        if self._dim == 1 or not isinstance(self._kernel, GaussianKernel):
            return False
        if at.shape[1] * self._count <= WORTH_COMPILING:
            return True
        squares = _squares(at[:, :: at.shape[1] // 32 + 1], self._points[:, :: self._count // 512 + 1])
        reached = np.mean(squares < squares.min(axis=1, keepdims=True) + self._reach(5)[0])
        return bool(reached > _SPARSE / 2 ** max(self._dim - 5, 0))

    def _log_by_products(self, at: Array) -> Array:
        """The Gaussian's exponent is a product of two matrices, which is quickest where most points matter."""
        points, places = _lifted(self._points), _lifted(at)[[*range(self._dim), -1, -2]].T.copy()
        blocks = [(points[:, span].copy(), self._weights[span].copy()) for span in spans(self._count, _BLOCK // 8)]

        def total(span: slice) -> Array:
            return np.sum([floored_exp(places[span] @ block) @ weights for block, weights in blocks], axis=0)

        with one_blas_thread(len(places) * self._count > _TINY):
            sums = self._in_blocks(len(places), total, 2 * _BLOCK // len(blocks[0][1]))
        logs, unsure = np.log(sums), ~(sums > _LEAST_SUM * self._total) | (np.abs(at).max(axis=0) > _CENTRAL)
        if unsure.any():
            logs[unsure] = self._log_exact(at[:, unsure])
        return logs

    @staticmethod
    def _in_blocks(places: int, formula: Callable[[slice], Array], block: int) -> Array:
        found = np.empty(places)

        def fill(span: slice) -> None:
            found[span] = formula(span)
            advance(span.stop - span.start)

        with progress(places, "density") as advance:
            fold(places, fill, lambda first, second: None, block)
        return found

    def _has_shortcut(self, places: int) -> bool:
        work = places * self._count
        if work <= (_TINY if self._dim == 1 and places >= _FEWEST_PLACES else _SMALL) or self._dim > 2:
            return False
        if not isinstance(self._kernel, GaussianKernel):
            return self._dim == 1
        if self._core is None:
            return False
        widths = self._core[1] - self._core[0]
        return cell_count(widths) < work / 4 and (work > _SMALL or resolution(widths) > FINEST / 2)

    @cached_property
    def _box(self) -> tuple[Array, Array]:
        return self._points.min(axis=1), self._points.max(axis=1)

    @cached_property
    def _core(self) -> tuple[Array, Array] | None:
        """A box that fits on a grid: round all the points if possible, or else round most of them."""
        if cell_count(self._box[1] - self._box[0]) <= _MOST_CELLS / 4:
            return self._box
        some = slice(None, None, self._count // 8192 + 1)
        shares = np.array([0.0005, 0.005, 0.02, 0.1, 0.25])
        ends = [Points(x[some], self._weights[some]).quantile([shares, 1 - shares]) for x in self._points]
        lows, highs = np.transpose(ends, (1, 2, 0))
        # The margin takes in a crowded edge, such as that of skewed data at zero.
        margins = (highs - lows) / 4
        lows, highs = np.maximum(lows - margins, self._box[0]), np.minimum(highs + margins, self._box[1])
        for tried, cells in ((3, _MOST_CELLS / 4), (5, _MOST_CELLS)):
            for low, high in zip(lows[:tried], highs[:tried], strict=True):
                if cell_count(high - low) <= cells:
                    return low, high
        return None

    @cached_property
    def _grid(self) -> tuple[GaussianGrid, "KernelSums | None"]:
        """The grid of the core, and the points outside it."""
        assert self._core is not None
        low, high = self._core
        if self._core is self._box:
            return GaussianGrid(self._points, self._given_weights, low, high), None
        inside = ((self._points >= low[:, None]) & (self._points <= high[:, None])).all(axis=0)
        core, rest = ((self._points.compress(part, axis=1), self._weights[part]) for part in (inside, ~inside))
        return GaussianGrid(*core, low, high), None if inside.all() else KernelSums(*rest, self._kernel)

    def _weight_below(self, at: Array) -> Array:
        if isinstance(self._kernel, ExponentialKernel):
            below, above, whole = self._decays.sides(at)
            return whole + (above - below) / 2
        if not isinstance(self._kernel, GaussianKernel):
            return self._windows.total(self._kernel.tail, self._kernel.degree + 1, at, before=1.0)
        grid, rest = self._grid
        return grid.weight_below(at[None]) + (0.0 if rest is None else np.exp(rest.log_tails(at)[0]))

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        if self._given_weights is None:
            return np.sort(self._points[0]), self._weights
        order = np.argsort(self._points[0])
        return self._points[0, order], self._weights[order]

    @cached_property
    def _windows(self) -> WindowSums:
        points, weights = self._sorted
        return WindowSums(points, None if self._given_weights is None else weights)

    @cached_property
    def _decays(self) -> DecayingSums:
        return DecayingSums(*self._sorted)

    @cached_property
    def _tree(self) -> Any:
        from estimand.numerics.box_tree import BoxTree

        return BoxTree(self._points, self._weights)

    def _log_exact(self, at: Array) -> Array:
        places, logs = at.shape[1], np.empty(at.shape[1])
        if self._dim == 1 and places * self._count > _BLOCK:
            points, weights = self._sorted
            for which, near in self._neighbourhoods(at[0]):
                logs[which] = self._log_dense(at[:, which], points[None, near], weights[near])
            return logs
        if places * self._count > WORTH_COMPILING and places > 4 * _FEWEST_PLACES:
            _, reach = self._tree, self._reach(5)  # built before the threads need it
            return self._in_blocks(places, lambda span: self._log_near(reach, at[:, span]), 64)
        for span in spans(places, _BLOCK // self._count + 1):
            logs[span] = self._log_dense(at[:, span], self._points, self._weights)
        return logs

    def _log_dense(self, at: Array, points: Array, weights: Array) -> Array:
        squares = _squares(at, points)
        least = squares.min(axis=1, initial=np.inf)
        sums = np.einsum("ij,j->i", self._kernel.relative(squares, least[:, None]), weights)
        return np.log(sums) + self._kernel.log_level(least)

    def _log_near(self, reach: tuple[float, float, float], at: Array) -> Array:
        logs = []
        for counts, least, squares, weights in self._tree.near(at, reach):
            terms = self._kernel.relative(squares, np.repeat(least, counts) if self._kernel.radius > 1 else 0.0)
            terms *= weights
            sums = np.zeros(len(counts))
            sums[counts > 0] = np.add.reduceat(terms, (np.cumsum(counts) - counts)[counts > 0])
            logs.append(np.log(sums) + self._kernel.log_level(least))
        return np.concatenate(logs)

    def _neighbourhoods(self, at: Array, margin: Array | None = None) -> Iterator[tuple[Array, slice]]:
        """Runs of neighbouring places, each with the sorted points that matter within a `margin` of any of them."""
        order, points = np.argsort(at), self._sorted[0]
        if len(at) * self._count <= _BLOCK // 32:
            yield order, slice(0, self._count)
            return
        at = at[order]
        after = np.searchsorted(points, at)
        least = np.square(at - points.take([after - 1, after], mode="clip")).min(axis=0)
        added_square, added, most = self._reach(15)
        radius = np.minimum(np.sqrt(least + added_square) + added, most) + (0.0 if margin is None else margin[order])
        radius += 4 * np.spacing(radius + np.abs(at))
        firsts, ends = np.searchsorted(points, at - radius), np.searchsorted(points, at + radius, "right")
        start, size = 0, 64
        while start < len(at):
            run = slice(start, start + size)
            near = slice(firsts[run].min(), ends[run].max())
            work = len(order[run]) * (near.stop - near.start)
            if work > _BLOCK and size > 1:
                size //= 2
                continue
            yield order[run], near
            start, size = run.stop, size * 2 if 3 * work < _BLOCK else size

    def _log_exact_tail(self, at: Array, upper: bool) -> Array:
        points, weights = self._sorted
        beyond = np.r_[np.cumsum(weights[::-1])[::-1], 0.0] if upper else np.r_[0.0, np.cumsum(weights)]
        logs = np.empty(len(at))
        for which, near in self._neighbourhoods(at):
            distances = (at[which] - points[near, None]) * (1 if upper else -1)
            terms = self._kernel.log_tail(distances) + np.log(weights[near, None])
            whole = np.full((1, len(which)), np.log(beyond[near.stop if upper else near.start]))
            logs[which] = log_sum(np.concatenate([terms, whole]))
        return logs
