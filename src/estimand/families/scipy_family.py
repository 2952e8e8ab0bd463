"""Any SciPy distribution as a family."""

import copy
import functools
import warnings
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from estimand.families.base import Distribution, param, setting
from estimand.families.constraints import Constraint, positive, real
from estimand.families.family import Family
from estimand.families.numerical import by_member
from estimand.families.probes import corner_at, ordinary_members, support_of
from estimand.numerics.quadrature import NotADensityError
from estimand.numerics.types import Array, Value

# A step for differences in a standard member's parameters, and the error that it leaves in a score.
_STEP, _SAME_SCORE = 1e-5, 1e-7


@functools.cache
def _has_usual_checks(kind: type) -> bool:
    """Whether it is continuous, and SciPy's own methods lead to the ones that its subclasses state."""
    from scipy.stats import rv_continuous

    return all(getattr(kind, name, None) is getattr(rv_continuous, name) for name in ("logpdf", "support"))


# The logarithms of an sf below which 1 - cdf has under nine digits, and none.
_FEW_DIGITS, _NO_DIGITS = -16.0, -40.0


class _SciPyFamily(Family):
    scipy_source: ClassVar[Any]
    _costly = True
    locations: ClassVar[tuple[str, ...]] = ("loc",)
    scales: ClassVar[tuple[str, ...]] = ("scale",)
    is_normalised = False

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        return getattr(self.scipy_source, method)(*args, **self.given, **options)

    @property
    def _shapes(self) -> dict[str, Value]:
        return {name: value for name, value in self.given.items() if name not in ("loc", "scale")}

    @functools.cached_property
    def _is_plain(self) -> bool:
        """Whether it is one valid density, so that SciPy's checks, which cost more than most formulas, are needless."""
        generator = self.scipy_source
        if self.batch_shape or not _has_usual_checks(type(generator)):  # type: ignore[arg-type]
            return False
        return bool(self.given["scale"] > 0 and generator._argcheck(*map(np.asarray, self._shapes.values())))

    @functools.cached_property
    def _standard_ends(self) -> tuple[Value, Value]:
        """Unlike `support`, this does not check the shapes, which need not be valid while they are solved for."""
        return self.scipy_source._get_support(*map(np.asarray, self._shapes.values()))

    def _bounds(self) -> tuple[Value, Value]:
        if not self._is_plain:
            return self._call("support")
        low, high = (end * self.given["scale"] + self.given["loc"] for end in self._standard_ends)
        return low, high

    def possible_corners(self) -> dict[str, Value]:
        standard = dict(zip(("lower end", "upper end"), self._standard_ends, strict=True)) | self._shapes
        loc, scale = self.given["loc"], self.given["scale"]
        standard |= {"loc": 0.0, "scale": 1.0}
        return {name: loc + scale * at if np.count_nonzero(at) else loc for name, at in standard.items()}

    def _plain_logpdf(self, x: Value) -> Value:
        generator, shapes = self.scipy_source, self._shapes.values()
        z = np.ravel((x - self.given["loc"]) / self.given["scale"])
        inside, logs = generator._support_mask(z, *map(np.asarray, shapes)), np.where(np.isnan(z), np.nan, -np.inf)
        if inside.any():
            # Each shape is given once, and not for every row, so any costly constant is computed once.
            logs[inside] = generator._logpdf(z[inside], *map(np.atleast_1d, shapes))
        return logs.reshape(np.shape(x)) - np.log(self.given["scale"])

    def _logpdf(self, x: Value) -> Value:
        try:
            if self._is_plain:
                return self._plain_logpdf(x)
            return self._call("logpmf" if self.support.whole else "logpdf", x)
        except OverflowError:
            # Some of SciPy's formulas raise at extreme parameters, which a search must be free to try.
            if not self.batch_shape:
                return np.full(np.shape(x), np.nan)
            return by_member(self, type(self)._logpdf, x)

    def _tails(self, x: Value) -> tuple[Value, Value]:
        return self._call("logcdf", x), self._call("logsf", x)

    def _tail(self, x: Array, upper: bool) -> Value:
        return self._call("sf" if upper else "cdf", x)

    def _quantile(self, q: Array) -> Array:
        return self._call("ppf", q)

    def _mended(self, x: Array, log_sf: Array, found: Array, compute: Callable[[Family], Array]) -> Array:
        """`found`, unless SciPy's sf at `x` may be 1 - cdf, and short of digits. The density then gives the tail."""
        is_lost = (log_sf < _FEW_DIGITS) & ((log_sf > _NO_DIGITS) | (log_sf == -np.inf)) & (x < self._bounds()[1])
        if np.any(is_lost) and self.support.whole:
            # A heavy tail of counts outruns the table, so SciPy's is kept unless it is plainly a difference.
            is_lost &= self._tail(x, True) * 2.0**53 % 1 == 0
        if np.any(is_lost):
            family: type = type(self)
            with suppress(NotADensityError):
                return np.where(is_lost, compute(_by_density(family).unchecked(self.given)), found)
        return found

    def _log_tail(self, x: Array, upper: bool) -> Value:
        found = super()._log_tail(x, upper)
        return self._mended(x, found, found, lambda twin: twin._log_tail(x, True)) if upper else found

    def remote_quantile(self, log_odds: Array) -> Array:
        found = super().remote_quantile(log_odds)
        return self._mended(found, self.log_tails(found)[1], found, lambda twin: twin.remote_quantile(log_odds))

    def rough_quantile(self, log_odds: Array) -> Array:
        # SciPy finds a count's remote quantile by summing every mass up to it, which may never end.
        return self.mean + self.sd * log_odds if self.support.whole else super().rough_quantile(log_odds)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self._call("rvs", size=size, random_state=rng)

    def _mean(self) -> Value:
        return self._call("mean")

    def _variance(self) -> Value:
        return self._call("var")

    def _entropy(self) -> Value:
        return self._call("entropy")

    def _scipy(self, stats: Any) -> Any:
        return self.scipy_source(**self.given)

    def __eq__(self, other: object) -> bool:
        # One SciPy family makes several classes, which differ only in the corners that they declare.
        is_same_family = isinstance(other, _SciPyFamily) and other.scipy_source is self.scipy_source
        return is_same_family and super().__eq__(self.unchecked(other.given))  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash((type(self).__name__, *(value for value in self.given.values() if isinstance(value, float))))

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(from_scipy, **self.given), (self.scipy_source,)


@functools.lru_cache(maxsize=64)
def _by_density(family: type) -> type[Family]:
    """A twin that takes nothing from SciPy but the density."""
    names = ("_tails", "_log_tail", "_quantile", "rough_quantile", "remote_quantile")
    return type(family.__name__, (family,), {name: getattr(Family, name) for name in names})


class _SciPyVariable(_SciPyFamily):
    """Of SciPy's newer kind. `scipy_source` is a class, or an instance and so without parameters."""

    _RENAMED: ClassVar = {"sf": "ccdf", "logsf": "logccdf", "ppf": "icdf", "var": "variance"}
    _sample, possible_corners = Family._sample, Family.possible_corners
    locations = scales = ()

    @functools.cached_property
    def _variable(self) -> Any:
        return self.scipy_source(**self.given) if isinstance(self.scipy_source, type) else self.scipy_source

    def _call(self, method: str, *args: Any) -> Any:
        return getattr(self._variable, self._RENAMED.get(method, method))(*args)

    def _scipy(self, stats: Any) -> Any:
        return self._variable

    def __reduce__(self) -> tuple[Any, ...]:
        # SciPy restores any Normal as the standard one.
        if repr(copy.deepcopy(self.scipy_source)) != repr(self.scipy_source):
            raise TypeError(f"SciPy cannot copy {self.scipy_source!r}; use from_scipy(stats.Normal, mu=..., sigma=...)")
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
    if not (shapes := generator._shape_info()) and (generator.shapes or "").strip():
        raise TypeError(
            f"{generator.name} takes a whole list as its {generator.shapes}, and from_scipy needs each parameter to be"
            " one number; write it as an es.Family"
        )
    is_whole = any(shape.integrality for shape in shapes) and not _takes_fractions(generator, shapes)
    return {shape.name: _allowed(shape, shape.integrality and is_whole) for shape in shapes}


def _takes_fractions(generator: Any, shapes: list[Any]) -> bool:
    """SciPy lists some shapes as whole numbers, such as nbinom's n, though its formulas take any."""
    values = [_allowed(shape, False).from_real(0.3 + index) for index, shape in enumerate(shapes)]
    is_alone = sum(shape.integrality for shape in shapes) == 1
    with warnings.catch_warnings(record=True) as objections:
        warnings.simplefilter("always")
        return is_alone and not (np.isnan(generator.support(*values)).any() or objections)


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
    members = {**declared, "support": Constraint(whole=discrete), "scipy_source": generator}
    return type(title, (_SciPyVariable if is_newer else _SciPyFamily,), members)


def _irregular(model: _SciPyFamily, placed: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The parameters at whose own value the density jumps from zero or has a kink, for some ordinary members."""
    if model.support.whole or any(map(np.ndim, model.settings.values())):
        return ()
    members = list(ordinary_members(model, {n: value for n, value in placed.items() if model.given[n] is not None}))
    kinds = {name: {corner_at(m, m.given[name]) for m in members} for name in model.standard_spelling.constraints}
    return tuple((name, kind) for name, found in kinds.items() for kind in found if kind and len(found) == 1)


@functools.lru_cache(maxsize=1024)
@np.errstate(all="ignore")
def _standard_place(generator: Any) -> dict[str, float]:
    """`loc` and `scale`, as far as they are held unless the user frees them."""
    if (family := _family(generator)).support.whole:
        return {}
    ends = np.isfinite([generator.a, generator.b]).sum()
    member = next(ordinary_members(family(), {"loc": 0.0, "scale": 1.0}))
    low = member._bounds()[0]
    shapes = {name: c for name, c in family.standard_spelling.constraints.items() if name not in ("loc", "scale")}
    is_positive = any(member.given[name] == low and allowed.low == 0 for name, allowed in shapes.items())
    place = {"loc": 0.0} if ends or is_positive else {}
    return place | {"scale": 1.0} if ends == 2 or (shapes and _is_scaled_by(member, list(shapes))) else place


def _is_scaled_by(member: Family, shapes: list[str]) -> bool:
    """Whether the shapes can do all that `scale` does, so that its score is a combination of theirs."""
    x = support_of(member).from_real(np.linspace(-1.5, 1.0, 3 * len(shapes) + 3))

    def score(name: str) -> Array:
        ends = (member.given | {name: member.given[name] + step} for step in (_STEP, -_STEP))
        return np.subtract(*(member.unchecked(values)._logpdf(x) for values in ends)) / (2 * _STEP)

    own, others = score("scale"), np.array([score(name) for name in shapes]).T
    if not np.isfinite(own.sum() + others.sum()):
        return False
    return bool(np.abs(own - others @ np.linalg.lstsq(others, own)[0]).max() < _SAME_SCORE)


def from_scipy(distribution: Any, **given: float | Distribution | None) -> Family:
    """A model from a `scipy.stats` family, or a distribution from a frozen one, with SciPy's parameter names.

    Where the support has a fixed end, `loc` is held at 0. Where it has two, or the shapes can do its job, `scale`
    is held at 1. Pass `loc=None` or `scale=None` to estimate them. The newer classes, such as `stats.Normal` and
    those from `stats.make_distribution`, are models too, and their instances are distributions.
    """
    from scipy import stats

    if hasattr(distribution, "icdf"):
        if not isinstance(distribution, type) and np.ndim(distribution.support()[0]):
            raise ValueError("give arrays of parameters beside the class: from_scipy(stats.Normal, mu=..., sigma=...)")
        return _family(distribution, _irregular(_family(distribution)(**given), {}))(**given)
    classic = stats.rv_continuous | stats.rv_discrete
    generator = distribution if isinstance(distribution, classic) else getattr(distribution, "dist", distribution)
    if not isinstance(generator, classic):
        raise TypeError(f"from_scipy takes a univariate family such as scipy.stats.nakagami, not {distribution!r:.60}")
    # Freezing copies the family, and the original lets models share their compiled likelihoods.
    original = getattr(stats, generator.name, None)
    shared = original if type(original) is type(generator) else generator
    family = _family(shared)
    standard = [(name, value) for name, value in (("loc", 0.0), ("scale", 1.0)) if name in family.declared]
    defaults = placed = _standard_place(shared)
    if generator is not distribution:
        defaults = dict(standard) | dict(zip(family.declared, distribution.args, strict=False)) | distribution.kwds
    model = family(**(defaults | given))
    # A shape is an end of the support only while `loc` and `scale` leave it there.
    moved = [name for name, value in placed.items() if model.holes and not np.array_equal(model.given[name], value)]
    return _family(shared, _irregular(model, {n: v for n, v in placed.items() if n not in moved}))(**model.given)
