"""Any SciPy distribution as a family."""

import functools
from typing import Any, ClassVar

import numpy as np

from estimand.data.order import Points
from estimand.families.base import Distribution, param, setting
from estimand.families.constraints import Constraint, positive, real
from estimand.families.family import Family
from estimand.numerics.types import Array, Value


class _SciPyFamily(Family):
    _generator: ClassVar[Any]
    _costly = True

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return getattr(self._generator, method)(*args, **self._given, **options)

    def _bounds(self) -> tuple[Value, Value]:
        return self._call("support")

    def _logpdf(self, x: Value) -> Value:
        return self._call("logpmf" if self.support.whole else "logpdf", x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self._call("logcdf", x), self._call("logsf", x)

    def _tail(self, x: Array, upper: bool) -> Value:
        return self._call("sf" if upper else "cdf", x)

    def _quantile(self, q: Array) -> Array:
        return self._call("ppf", q)

    def _rough_quantile(self, log_odds: Array) -> Array:
        # SciPy finds a count's remote quantile by summing every mass up to it, which may never end.
        return self.mean + self.sd * log_odds if self.support.whole else super()._rough_quantile(log_odds)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._call("rvs", size=size, random_state=rng)

    def _mean(self) -> Value:
        return self._call("mean")

    def _variance(self) -> Value:
        return self._call("var")

    def _entropy(self) -> Value:
        return self._call("entropy")

    def _scipy(self, stats: Any) -> Any:
        return self._generator(**self._given)

    def _starts(self, points: Points) -> list[tuple[Value, ...]]:
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(from_scipy, **self._given), (self._generator,)


def _shape_constraints(generator: Any) -> dict[str, Constraint]:
    if not hasattr(generator, "_shape_info"):
        return dict.fromkeys((generator.shapes or "").replace(",", " ").split(), real)
    return {
        shape.name: Constraint(
            float(shape.endpoints[0]), float(shape.endpoints[1]), any(shape.inclusive), shape.integrality
        )
        for shape in generator._shape_info()
    }


@functools.cache
def _family(generator: Any, irregular: tuple[tuple[str, Any], ...] = ()) -> type[_SciPyFamily]:
    discrete = hasattr(generator, "pmf")
    declared = {name: setting(c) if c.whole else param(c) for name, c in _shape_constraints(generator).items()}
    declared |= {"loc": setting(real, 0.0)} if discrete else {"loc": param(real), "scale": param(positive)}
    declared |= {name: param(declared[name].constraint, irregular=kind) for name, kind in irregular}
    support = Constraint(whole=discrete)
    return type(generator.name, (_SciPyFamily,), {**declared, "support": support, "_generator": generator})


def _irregular(model: _SciPyFamily) -> tuple[tuple[str, Any], ...]:
    """The parameters at whose own value the density jumps from zero or has a kink, for some ordinary members."""
    kinds: dict[str, set[str | None]] = {name: set() for name in model._standard.constraints}
    ends = np.isfinite([model._generator.a, model._generator.b])
    placed = {"loc": 0.0} if ends.any() and model._given["loc"] is not None else {}
    placed |= {"scale": 1.0} if ends.all() and model._given.get("scale") is not None else {}
    for first in () if model.support.whole else (0.21, 0.83):
        ranges = model._standard.constraints.items()
        values = {name: c.from_real(first + 0.37 * i) for i, (name, c) in enumerate(ranges)}
        member = model._trusted(model._given | values | placed)
        for name in kinds:
            with np.errstate(all="ignore"):
                far_left, left, right, far_right = member._logpdf(
                    member._given[name] + np.array([-2e-6, -1e-6, 1e-6, 2e-6])
                )
                slopes = (left - far_left) / 1e-6, (far_right - right) / 1e-6
            finite = [slope for slope in slopes if abs(slope) < 1e3]
            is_edge = len(finite) == 1 and -np.inf in (left, right)
            kinds[name].add(
                "edge" if is_edge else "kink" if len(finite) == 2 and slopes[0] - slopes[1] > 1e-2 else None
            )
    return tuple((name, kind) for name, found in kinds.items() for kind in found if kind and len(found) == 1)


def from_scipy(distribution: Any, **given: float | Distribution | None) -> Family:
    """A model from a `scipy.stats` family, or a distribution from a frozen one, with SciPy's parameter names.

    Where the support has a fixed end, `loc` is held at 0, and where it has two, `scale` is held at 1.
    Pass `loc=None` or `scale=None` to estimate them.
    """
    from scipy import stats

    generator = getattr(distribution, "dist", distribution)
    if not isinstance(generator, stats.rv_continuous | stats.rv_discrete):
        raise TypeError(f"from_scipy takes a univariate family such as scipy.stats.nakagami, not {distribution!r:.60}")
    # Freezing copies the family, and the original lets models share their compiled likelihoods.
    original = getattr(stats, generator.name, None)
    shared = original if type(original) is type(generator) else generator
    family = _family(shared)
    defaults: dict[str, Any] = {}
    if generator is not distribution:
        standard = {name: value for name, value in (("loc", 0.0), ("scale", 1.0)) if name in family._declared}
        defaults = standard | dict(zip(family._declared, distribution.args, strict=False)) | distribution.kwds
    elif not family.support.whole:
        ends = np.isfinite([generator.a, generator.b])
        defaults = {"loc": 0.0 if ends.any() else None, "scale": 1.0 if ends.all() else None}
    model = family(**(defaults | given))
    return _family(shared, _irregular(model))(**model._given)
