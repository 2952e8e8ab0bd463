"""`capability`: how a process stands against its specification limits, by the percentile method of ISO 22514."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

import numpy as np

from estimand.data.columns import is_number
from estimand.families.family import Family
from estimand.methods.density.result import DensityFit
from estimand.results.intervals import Side, check_side, one_sided
from estimand.results.result import Estimate, Heading, Measured, Part, Result, Table, check_level
from estimand.results.shown_level import USUAL_LEVEL, end_headings
from estimand.tasks.groups.result import Groups, one_by_one

if TYPE_CHECKING:
    import pandas as pd

MILLION = 1e6
# Beyond each of the two points that stand for the process's ends. A Normal has about this much beyond 3 sd.
TAIL = 0.00135
# Fewer parts than this in a million are none.
_LEAST_SHARE = 1e-15
_HALVINGS = 10

Ask = Callable[..., Estimate]


class Capability(Result):
    """The result of `es.capability`. Index it by name, as in `found["Ppk"]` or `found["ppm outside"]`.

    Attributes:
        estimates: An `Estimate` for each of "ppm below", "ppm above", "ppm outside", "Pp", "Ppl", "Ppu" and "Ppk",
            less those that need a limit which is open.
        limits: The lower and the upper, infinite if open.
    """

    def __init__(self, process: Any, limits: tuple[float, float], estimates: dict[str, Estimate]) -> None:
        self.process, self.limits, self.estimates = process, limits, estimates

    def __getitem__(self, name: str) -> Estimate:
        return self.estimates[name]

    @property
    def headline(self) -> str:
        """The finding, as a report begins."""
        outside, index = self["ppm outside"], self["Ppk"]
        limits = "limits" if np.isfinite(self.limits).all() else "limit"
        value, high = (_shown("ppm", float(f"{number:.2g}")) for number in (outside.value, outside.high))
        share = f"about {value}" if outside.value >= 1 else "under 1"
        most = f" (up to {high})" * (outside.side != "lower" and outside.high >= 1)
        return f"Ppk is {index.value:.2f}, with {share} in a million{most} outside the {limits}"

    def to_frame(self) -> "pd.DataFrame":
        """A pandas frame with a row for each estimate: `value`, `low` and `high`."""
        import pandas as pd

        rows = [[own.value, own.low, own.high] for own in self.estimates.values()]
        return pd.DataFrame(rows, list(self.estimates), ["value", "low", "high"], float)

    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """A picture of the process, with the limits. It takes what the process's own `plot` takes."""
        return self.process.plot(kind, limits=self.limits, **options)

    def report(self, path: Any, title: str | None = None, parts: Any = (), level: Any = None, **options: Any) -> None:
        """The process's own page, with these estimates and with the limits in its pictures."""
        self.process.report(path, title, [self, *parts], level or self["Ppk"].level, limits=self.limits, **options)

    def _parts(self) -> list[Part]:
        index = self["Ppk"]
        ends = [end for end, side in (("low", "upper"), ("high", "lower")) if index.side != side]
        headings = dict(zip(("low", "high"), end_headings(index.level), strict=True))
        rows = [
            [name, *(_shown(name, getattr(own, end)) for end in ("value", *ends))]
            for name, own in self.estimates.items()
        ]
        named = zip(("lower limit", "upper limit"), self.limits, strict=True)
        kinds = " or ".join(dict.fromkeys(own.method for own in self.estimates.values()))
        return [
            Heading(f"Capability: {', '.join(f'{name} {end:.12g}' for name, end in named if np.isfinite(end))}"),
            Table(["", "estimate", *map(headings.__getitem__, ends)], rows),
            f"The indices are from the 0.135%, 50% and 99.865% points, and ppm is parts per million. "
            f"The {'bounds are one-sided and' if index.side else 'intervals are'} {kinds}.",
            *dict.fromkeys(note for own in self.estimates.values() for note in own.notes),
        ]


def _shown(name: str, number: float) -> Any:
    """Parts get three digits, however few they are."""
    if not name.startswith("ppm"):
        return Measured(number, 0.1)
    return f"{number:,.0f}" if round(number) >= 100 else f"{number:.3g}"


def _below(dist: Any, limit: float) -> Any:
    """A value on a limit is within it."""
    return dist.cdf(np.nextafter(limit, -np.inf))


def _index(dist: Any, limit: float, side: int) -> Any:
    median, end = _quantiles(dist, 0.5, 1 - TAIL if side > 0 else TAIL)
    return np.divide(side * (limit - median), side * (end - median))


def _quantiles(dist: Any, *shares: float) -> Any:
    """In one call, since where a quantile takes a search, several take no longer."""
    return dist.quantile(np.reshape(shares, (-1, *[1] * len(dist.batch_shape))))


def _point(dist: Any, share: float, side: int) -> Any:
    """The one that has so much beyond it."""
    return dist.isf(share) if side > 0 else dist.quantile(share)


def _share_beyond(ask: Ask, limit: float, side: int) -> Estimate:
    found = ask(lambda dist: dist.sf(limit) if side > 0 else _below(dist, limit))
    if found.value > 0 or found.side == "lower":
        return found

    # A fit that ends short of the limit has no slope to follow, though likely ones may pass it. Their quantiles tell.
    def may_pass(share: float) -> bool:
        return bool(ask(lambda dist: side * _point(dist, share, side)).high > side * limit)

    passes, fails = np.log([max(found.high, _LEAST_SHARE), 0.5])
    if passes >= fails or not may_pass(np.exp(passes)):
        return found
    for _ in range(_HALVINGS):
        middle = (passes + fails) / 2
        passes, fails = (middle, fails) if may_pass(np.exp(middle)) else (passes, middle)
    return replace(found, high=max(found.high, float(np.exp(fails))))


def _in_ppm(share: Estimate) -> Estimate:
    value, low, high = (MILLION * np.clip([share.value, share.low, share.high], 0, 1)).tolist()
    return replace(share, value=value, low=low, high=high)


def _outside(ask: Ask, low: float, high: float, tails: list[Estimate]) -> Estimate:
    """The total rises whichever way the centre moves, so a search that follows one way may miss the other's end."""
    value = sum(own.value for own in tails)
    if not all(own.value for own in tails):
        return replace(tails[0], value=value, low=max(own.low for own in tails), high=sum(own.high for own in tails))
    found = ask(lambda dist: _below(dist, low) + dist.sf(high))
    return replace(
        found, value=value, low=min(found.low, value), high=max(value, found.high, *(own.high for own in tails))
    )


def _lesser(ask: Ask, indices: list[Callable[[Any], Any]], found: list[Estimate]) -> Estimate:
    """A minimum has a kink where the process is centred, so its ends come from those of the two smooth indices.

    The lesser lower end misses no more often than that of the truly lesser index. The lesser upper end misses if
    either does, and in an interval its excess is what the lower end saves. Alone, it must allow for both chances.
    """
    least = min(found, key=lambda own: own.value)
    if least.side == "upper":
        found = [ask(index, side=None) for index in indices]
    low, high = one_sided(min(own.low for own in found), min(own.high for own in found), least.side)  # type: ignore[arg-type]
    return replace(least, low=low, high=high)


def _estimates(ask: Ask, low: float, high: float, has_draws: bool) -> dict[str, Estimate]:
    sides = [own for own in (("below", "Ppl", low, -1), ("above", "Ppu", high, 1)) if np.isfinite(own[2])]
    shares = {f"ppm {where}": _share_beyond(ask, limit, side) for where, _, limit, side in sides}
    functions = {name: lambda d, limit=limit, side=side: _index(d, limit, side) for _, name, limit, side in sides}
    indices = {name: ask(function) for name, function in functions.items()}
    if len(sides) == 1:
        (outside,), (lesser,) = shares.values(), indices.values()
    else:
        outside = _outside(ask, low, high, list(shares.values()))
        if has_draws:  # which have no trouble with a kink
            lesser = ask(lambda dist: np.minimum(_index(dist, low, -1), _index(dist, high, 1)))
        else:
            lesser = _lesser(ask, list(functions.values()), list(indices.values()))
        indices = {"Pp": ask(lambda d: np.divide(high - low, np.subtract(*_quantiles(d, 1 - TAIL, TAIL))))} | indices
    return {name: _in_ppm(own) for name, own in (shares | {"ppm outside": outside}).items()} | indices | {"Ppk": lesser}


def checked_limits(low: Any, high: Any) -> tuple[float, float]:
    ends = -np.inf if low is None else low, np.inf if high is None else high
    if not (all(map(is_number, ends)) and ends[0] < ends[1] and np.isfinite(ends).any()):
        raise ValueError(f"a specification needs at least one limit, and the lower one first, not {low} and {high}")
    return float(ends[0]), float(ends[1])


def _check_process(dist: Any) -> None:
    if not isinstance(dist, Family) or dist.batch_shape or dist.circular:
        raise TypeError("capability is for one distribution of numbers on a line; of a regression, at given covariates")
    if np.any(np.diff(dist.quantile([TAIL, 0.5, 1 - TAIL])) == 0):
        raise ValueError(
            "over half of the values are the least or the greatest one, so there are no capability indices"
        )


class CapabilityOptions(TypedDict, total=False):
    level: float
    side: Side
    method: str | None


@overload
def capability(  # type: ignore[overload-overlap]
    process: Groups[Any], low: float | None = ..., high: float | None = ..., **options: Unpack[CapabilityOptions]
) -> Groups[Capability]: ...
@overload
def capability(
    process: Result, low: float | None = ..., high: float | None = ..., **options: Unpack[CapabilityOptions]
) -> Capability: ...


@np.errstate(all="ignore")
def capability(
    process: Any,
    low: float | None = None,
    high: float | None = None,
    *,
    level: float = USUAL_LEVEL,
    side: Side = None,
    method: str | None = None,
) -> Capability | Groups[Capability]:
    """The parts per million outside a specification, and the percentile indices Pp, Ppl, Ppu and Ppk, with intervals.

    Args:
        process: A fit of one column, a ranking, a posterior, a regression `at` some covariates, or groups of these.
        low: The lower limit, or None. A value on a limit is within it.
        high: The upper limit, or None.
        level: The chance that each interval covers the true value.
        side: "lower" for one-sided bounds in `low`, or "upper" for those in `high`.
        method: As for the process's own `estimate`, whose default it has.
    """
    limits = checked_limits(low, high)
    check_level(level)
    check_side(side, level)
    if isinstance(process, Groups):
        return _of_groups(process, lambda own: capability(own, *limits, level=level, side=side, method=method))
    if not hasattr(process, "estimate"):
        raise TypeError(f"capability needs a fit that has intervals, and not a {type(process).__name__}")
    _check_process((best := getattr(process, "best", process)).subject)
    if isinstance(best, DensityFit):
        raise TypeError("a smoothed density's tails are those of its kernel; for capability, fit a family or Empirical")
    options: dict[str, Any] = {"side": side} | ({} if method is None else {"method": method})

    def ask(function: Callable[[Any], Any], **changed: Any) -> Estimate:
        return process.estimate(function, level, **options | changed)

    return Capability(process, limits, _estimates(ask, *limits, hasattr(process, "predictive_at")))


def _of_groups(groups: Groups[Any], of_one: Callable[[Any], Capability]) -> Groups[Capability]:
    keys, found = groups.all_keys, dict[int, Capability]()
    fitted = [index for index in range(len(keys)) if index not in groups.reasons]
    errors: Mapping[int, Any] = one_by_one(fitted, lambda index: of_one(groups[keys[index]]), found.__setitem__)
    columns = {"n": groups.first_columns["n"]}
    for index, own in found.items():
        for name, estimate in own.estimates.items():
            for suffix, number in ((" value", estimate.value), (" low", estimate.low), (" high", estimate.high)):
                columns.setdefault(name + suffix, np.full(len(keys), np.nan))[index] = number
    reasons = {**errors, **groups.reasons}
    return Groups("Capability", keys, groups.key_columns, columns, reasons, found.__getitem__, groups.n_missing)
