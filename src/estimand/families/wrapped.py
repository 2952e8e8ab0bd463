"""Any SciPy distribution as a family."""

import copy
import functools
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from estimand.families.base import Distribution, param, setting
from estimand.families.constraints import Constraint, positive, real
from estimand.families.family import Family
from estimand.numerics.types import Array, Value


class _SciPyFamily(Family):
    _generator: ClassVar[Any]
    _costly = True
    locations, scales = ("loc",), ("scale",)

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

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(from_scipy, **self._given), (self._generator,)


class _SciPyVariable(_SciPyFamily):
    """Of SciPy's newer kind. `_generator` is a class, or an instance and so without parameters."""

    _RENAMED: ClassVar = {"sf": "ccdf", "logsf": "logccdf", "ppf": "icdf", "var": "variance"}
    _sample = Family._sample

    @functools.cached_property
    def _variable(self) -> Any:
        return self._generator(**self._given) if isinstance(self._generator, type) else self._generator

    def _call(self, method: str, *args: Any) -> Any:
        return getattr(self._variable, self._RENAMED.get(method, method))(*args)

    def _scipy(self, stats: Any) -> Any:
        return self._variable

    def __reduce__(self) -> tuple[Any, ...]:
        # SciPy restores any Normal as the standard one.
        if repr(copy.deepcopy(self._generator)) != repr(self._generator):
            raise TypeError(f"SciPy cannot copy {self._generator!r}; use from_scipy(stats.Normal, mu=..., sigma=...)")
        return super().__reduce__()


def _allowed(domain: Any, whole: bool) -> Constraint:
    """An end that depends on another parameter is left open."""
    ends = zip(domain.endpoints, (-np.inf, np.inf), strict=True)
    low, high = (float(end) if isinstance(end, Real) else unknown for end, unknown in ends)
    return Constraint(low, high, any(domain.inclusive), whole)


def _shape_constraints(generator: Any) -> dict[str, Constraint]:
    if hasattr(generator, "icdf"):
        spellings = generator._parameterizations[:1] if callable(generator) else []
        domains = {name: p.domain for spelling in spellings for name, p in spelling.parameters.items()}
        return {name: _allowed(domain, "Integer" in type(domain).__name__) for name, domain in domains.items()}
    if not hasattr(generator, "_shape_info"):
        return dict.fromkeys((generator.shapes or "").replace(",", " ").split(), real)
    return {shape.name: _allowed(shape, shape.integrality) for shape in generator._shape_info()}


@functools.lru_cache(maxsize=1024)
def _family(generator: Any, irregular: tuple[tuple[str, Any], ...] = ()) -> type[_SciPyFamily]:
    declared = {name: setting(c) if c.whole else param(c) for name, c in _shape_constraints(generator).items()}
    if is_newer := hasattr(generator, "icdf"):
        kind = generator if isinstance(generator, type) else type(generator)
        title, discrete = f"scipy_{kind.__name__}", any(c.__name__ == "DiscreteDistribution" for c in kind.__mro__)
    else:
        title, discrete = generator.name, hasattr(generator, "pmf")
        declared |= {"loc": setting(real, 0.0)} if discrete else {"loc": param(real), "scale": param(positive)}
    declared |= {name: param(declared[name].constraint, irregular=kind) for name, kind in irregular}
    members = {**declared, "support": Constraint(whole=discrete), "_generator": generator}
    return type(title, (_SciPyVariable if is_newer else _SciPyFamily,), members)


def _irregular(model: _SciPyFamily, placed: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The parameters at whose own value the density jumps from zero or has a kink, for some ordinary members."""
    kinds: dict[str, set[str | None]] = {name: set() for name in model._standard.constraints}
    placed = {name: value for name, value in placed.items() if model._given[name] is not None}
    for first in () if model.support.whole else (0.21, 0.83):
        ranges = model._standard.constraints.items()
        values = {name: c.from_real(first + 0.37 * i) for i, (name, c) in enumerate(ranges)}
        member = model._trusted(model._given | values | placed)
        for name in kinds:
            with np.errstate(all="ignore"):
                far_left, left, right, far_right = member._logpdf(member._given[name] + 1e-6 * np.array([-2, -1, 1, 2]))
                slopes = (left - far_left) / 1e-6, (far_right - right) / 1e-6
            finite = [slope for slope in slopes if abs(slope) < 1e3]
            is_edge = len(finite) == 1 and -np.inf in (left, right)
            is_kink = len(finite) == 2 and slopes[0] - slopes[1] > 1e-2
            kinds[name].add("edge" if is_edge else "kink" if is_kink else None)
    return tuple((name, kind) for name, found in kinds.items() for kind in found if kind and len(found) == 1)


def from_scipy(distribution: Any, **given: float | Distribution | None) -> Family:
    """A model from a `scipy.stats` family, or a distribution from a frozen one, with SciPy's parameter names.

    Where the support has a fixed end, `loc` is held at 0, and where it has two, `scale` is held at 1.
    Pass `loc=None` or `scale=None` to estimate them. The newer classes, such as `stats.Normal` and those from
    `stats.make_distribution`, are models too, and their instances are distributions.
    """
    from scipy import stats

    if hasattr(distribution, "icdf"):
        if not isinstance(distribution, type) and np.ndim(distribution.support()[0]):
            raise ValueError("give arrays of parameters beside the class: from_scipy(stats.Normal, mu=..., sigma=...)")
        return _family(distribution, _irregular(_family(distribution)(**given), {}))(**given)
    generator = getattr(distribution, "dist", distribution)
    if not isinstance(generator, stats.rv_continuous | stats.rv_discrete):
        raise TypeError(f"from_scipy takes a univariate family such as scipy.stats.nakagami, not {distribution!r:.60}")
    # Freezing copies the family, and the original lets models share their compiled likelihoods.
    original = getattr(stats, generator.name, None)
    shared = original if type(original) is type(generator) else generator
    family = _family(shared)
    ends = 0 if family.support.whole else np.isfinite([generator.a, generator.b]).sum()
    standard = [(name, value) for name, value in (("loc", 0.0), ("scale", 1.0)) if name in family._declared]
    defaults = placed = dict(standard[:ends])
    if generator is not distribution:
        defaults = dict(standard) | dict(zip(family._declared, distribution.args, strict=False)) | distribution.kwds
    model = family(**(defaults | given))
    return _family(shared, _irregular(model, placed))(**model._given)
