"""The syntax of penalised terms: random effects such as `(1 + x | shop)`, and smooths such as `s(day, period=365)`."""

import ast
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from estimand.methods.formulas.code import Masked, expression

# A cubic spline has no fewer basis functions, and a smooth of one input has no use for more.
FEWEST_FUNCTIONS, _MOST_FUNCTIONS = 4, 1000
_SMOOTH = re.compile(r"s\s*(\(.*)", re.DOTALL)
_INNER_SMOOTH = re.compile(r"(?<![\w.])s\s*\(")


class RandomTerm(NamedTuple):
    """Coefficients of `terms` that differ between the combinations of `factors`."""

    factors: tuple[str, ...]
    terms: tuple[tuple[str, ...], ...]
    correlated: bool

    @property
    def grouping(self) -> str:
        return ":".join(self.factors)


class SmoothTerm(NamedTuple):
    """`sizes` and `periods` have an entry for each input, which is None where none was given."""

    inputs: tuple[str, ...]
    sizes: tuple[int | None, ...]
    periods: tuple[float | None, ...]
    by: str | None
    # Whether it differs from another smooth only in that.
    is_named_by_period: bool = False

    @property
    def axes(self) -> list[tuple[str, float | None]]:
        """Each input with its period."""
        return list(zip(self.inputs, self.periods, strict=True))

    @property
    def name(self) -> str:
        period = self.periods if self.periods[1:] else self.periods[0]
        options = [f"period={period}"] * (self.is_named_by_period and any(self.periods)) + [f"by={self.by}"] * bool(
            self.by
        )
        return f"s({', '.join([*self.inputs, *options])})"


class Bar(NamedTuple):
    """The text on each side of a random term's bar."""

    left: str
    right: str
    correlated: bool


class Separated(NamedTuple):
    """A formula in which each smooth's straight part stands in for it. The smooths' factors are still as typed."""

    fixed: str
    bars: list[Bar]
    smooths: list[SmoothTerm]


def _outermost(text: str, symbols: str) -> Iterator[int]:
    """Where these symbols are outside every bracket."""
    depth = 0
    for place, symbol in enumerate(text):
        depth += (symbol in "([{") - (symbol in ")]}")
        if not depth and symbol in symbols:
            yield place


def _is_bracketed(text: str) -> bool:
    return text.startswith("(") and next(_outermost(text, ")"), None) == len(text) - 1


def _bar(piece: str, masked: Masked) -> Bar | None:
    if not _is_bracketed(piece) or not (places := list(_outermost(inner := piece[1:-1], "|"))):
        return None
    left, right = inner[: places[0]].strip(), inner[places[-1] + 1 :].strip()
    if places[-1] - places[0] > 1 or not (left and right):
        raise SyntaxError(f"write {masked.restore(piece)} as (terms | factor), such as (1 | shop) or (1 + x | shop)")
    return Bar(masked.restore(left), masked.restore(right), len(places) == 1)


def _for_each_input(node: ast.expr | None, count: int, what: str) -> list[float | None]:
    try:
        given = None if node is None else ast.literal_eval(node)
    except ValueError:
        raise SyntaxError(f"a smooth's {what}= must be written as a number") from None
    values = list(given) if isinstance(given, tuple | list) else [given] * count
    if len(values) != count or not all(v is None or (type(v) in (int, float) and 0 < v < math.inf) for v in values):
        raise SyntaxError(f"a smooth's {what}= must be a positive number, or have one for each input")
    return values


def _as_factor(node: ast.expr) -> str:
    """Arithmetic would be read as the formula's own operators."""
    return ast.unparse(node) if isinstance(node, ast.Name | ast.Call) else f"I({ast.unparse(node)})"


def _smooth(text: str) -> SmoothTerm:
    call = expression(text).tree
    assert isinstance(call, ast.Call)
    options, count = {key.arg: key.value for key in call.keywords}, len(call.args)
    if count not in (1, 2) or options.keys() - {"k", "period", "by"}:
        raise SyntaxError(f"{text} must have one or two inputs, and may have k=, period= and by=")
    inputs = tuple(map(_as_factor, call.args))
    if len(set(inputs)) < count or any(isinstance(node, ast.Constant) for node in (*call.args, options.get("by"))):
        raise SyntaxError(f"{text} must name different columns, without quotes; the size of its basis is k=")
    sizes, most = _for_each_input(options.get("k"), count, "k"), int(_MOST_FUNCTIONS ** (1 / count))
    if any(size is not None and (size % 1 or not FEWEST_FUNCTIONS <= size <= most) for size in sizes):
        raise SyntaxError(f"k= in {text} must be a whole number from {FEWEST_FUNCTIONS} to {most}, for each input")
    periods = tuple(_for_each_input(options.get("period"), count, "period"))
    by = _as_factor(options["by"]) if "by" in options else None
    return SmoothTerm(inputs, tuple(None if size is None else int(size) for size in sizes), periods, by)


def _straight_part(smooth: SmoothTerm) -> list[str]:
    """What a smooth's penalty leaves free, other than the intercept. A cycle has no slope."""
    straight = [name for name, period in smooth.axes if period is None]
    factors = straight if smooth.by is None else [smooth.by, *straight]
    return ["*".join(factors)] if factors else []


def separate(text: str, has_smooths: bool) -> Separated:
    """Without `has_smooths`, `s` is a function of the caller's own. Raises a `SyntaxError`."""
    masked = Masked(text)
    start = next(_outermost(masked.text, "~"), -1) + 1
    right = masked.text[start:]
    cuts = [0, *_outermost(right, "+-"), len(right)]
    kept, bars, smooths = [], list[Bar](), list[SmoothTerm]()
    for signed in map(right.__getitem__, map(slice, cuts, cuts[1:])):
        piece, is_added = signed.lstrip("+-").strip(), not signed.startswith("-")
        call = _SMOOTH.fullmatch(piece) if has_smooths else None
        if is_added and (bar := _bar(piece, masked)):
            bars.append(bar)
        elif is_added and call and _is_bracketed(call[1]):
            smooths.append(_smooth(masked.restore(piece)))
            kept += [f"+ {part}" for part in _straight_part(smooths[-1])]
        elif has_smooths and _INNER_SMOOTH.search(piece):
            raise SyntaxError("a smooth must be added as a term of its own; s(x, by=g) lets it differ with g")
        else:
            kept.append(masked.restore(signed))
    if not (bars or smooths):
        return Separated(text, [], [])
    fixed = " ".join(kept).strip().removeprefix("+") or "1"
    return Separated(f"{masked.restore(masked.text[:start])} {fixed}", bars, smooths)
